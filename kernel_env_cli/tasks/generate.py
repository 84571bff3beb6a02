"""Writes the files of `kernel-env tasks generate`."""

import json
import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from env_service.kernel_tasks.generator import compose
from env_service.kernel_tasks.generator.solver.module import solve
from kernel_env_cli.progress import progress_bar


def write_tasks(
    out: Path, count: int, seed: int, levels: Sequence[int] | None, solutions: Path | None
) -> None:
    """Overwrites nothing. The solutions are a batch that names each task by its path from the batch."""
    tasks = compose.generate(count, seed, levels or tuple(compose.PLANS))
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty: give --out a new folder")
    if solutions and solutions.exists():
        raise ValueError(f"{solutions} exists: give --solutions a new file")
    if solutions and solutions.resolve().is_relative_to(out.resolve()):
        raise ValueError(f"--tasks would read {solutions} as a table of tasks: put --solutions outside {out}")
    with ExitStack() as stack:
        if solutions:
            out.mkdir(parents=True, exist_ok=True)
            solutions.parent.mkdir(parents=True, exist_ok=True)
            batch = stack.enter_context(solutions.open("x", encoding="utf-8"))
            from_batch = Path(os.path.relpath(out.resolve(), solutions.parent.resolve()))
        advance = stack.enter_context(progress_bar("Generating", count))
        for task in tasks:
            name = f"{task.id}.py"
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_text(task.source, encoding="utf-8")
            if solutions:
                print(json.dumps({"task": str(from_batch / name), "candidate": solve(task)}), file=batch)
            advance()
    print(f"wrote {count} tasks; use them with --tasks {shlex.quote(str(out))}")
    if solutions:
        print(f"wrote their solutions; use them with --warm-start {shlex.quote(str(solutions))}")
