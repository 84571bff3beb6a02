"""How an operator sets up the real evaluator."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from kernel_env.v1.task_pb2 import KernelTask


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-env"


@dataclass(frozen=True)
class EvaluatorOptions:
    # Indices among the visible GPUs. None takes them all; with none, the interpreter runs the kernels.
    gpus: tuple[int, ...] | None = None
    # Recorders and compilers at work at once.
    workers: int = field(default_factory=lambda: os.cpu_count() or 1)
    cache_dir: Path = field(default_factory=default_cache_dir)
    # CPU time for a candidate's Python, with Triton's front end.
    python_limit_s: float = 30.0
    # Start even if the kernel lacks a sandbox layer.
    allow_weak_sandbox: bool = False
    # Whether the operator loaded this task. Only such a task's own Python may run on a GPU,
    # which the audit's native timing and the `torch.compile` baseline need.
    is_operators_task: Callable[[KernelTask], bool] = lambda task: False
