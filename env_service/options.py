"""How an operator sets up the env service."""

import os
from dataclasses import dataclass
from pathlib import Path

from kernel_env.errors import SetupError
from kernel_env.v1.task_pb2 import PRECISION_UNSPECIFIED, Precision
from kernel_env.v1.verdict_pb2 import BASELINE_EAGER, Baseline, Policy
from kernel_env.verdicts import DEFAULT_POLICY

MAX_TURNS = 256


def default_store_path(port: int) -> Path:
    """Where a service on this port keeps its episodes, so that a restart finds them."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "kernel-env" / f"episodes-{port}.sqlite"


@dataclass(frozen=True)
class EnvOptions:
    # Built-in names or import paths ("module:Class"). The first is the main one: it answers requests that
    # name none, and `rubric` and `max_turns` are for it. Empty means every built-in one that can run.
    environments: tuple[str, ...] = ()
    # Each path goes to the environment that claims it, else to the main one.
    tasks: tuple[Path, ...] = ()
    # A name or an import path. None is the environment's default, here and for `max_turns`.
    rubric: str | None = None
    max_turns: int | None = None
    partial_credit: bool = False
    policy: Policy.ValueType = DEFAULT_POLICY
    baseline: Baseline.ValueType = BASELINE_EAGER
    # Jinja files that replace the kernel environment's wording.
    prompt_template: Path | None = None
    system_template: Path | None = None
    feedback_template: Path | None = None
    # The SQLite file. With None, episodes last as long as the service does.
    store: Path | None = None
    # Episodes unused for this long are deleted from the store. None keeps them all.
    keep_days: float | None = None
    # A JSON Lines file that gets a line for each reset and step.
    event_log: Path | None = None
    # Unfinished episodes in memory. Past it, Reset is refused.
    max_open_episodes: int = 65_536
    # Resets and steps at work at once. Past it, they are refused.
    max_calls: int = 16_384
    # An episode unused for this long leaves memory and stops counting as open. Its next step brings it back.
    idle_s: float = 300.0
    # How kernel tasks are run; see `KernelTask`.
    precision: Precision.ValueType = PRECISION_UNSPECIFIED
    backward: bool = False
    # Kernel episodes have one turn, and their verdicts have KernelBench's result too.
    kernelbench: bool = False

    def __post_init__(self) -> None:
        if self.max_turns is not None and not 1 <= self.max_turns <= MAX_TURNS:
            raise SetupError(f"max_turns must be from 1 to {MAX_TURNS}, not {self.max_turns}")
        for name in ("max_open_episodes", "max_calls", "idle_s", "keep_days"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise SetupError(f"{name} must be above 0, not {value}")
