"""How the services are set up: one field for each shared flag of `kernel-env serve`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

# What `evaluator` may hold in place of addresses.
MOCK = "mock"
NO_EVALUATOR = "none"


@dataclass(frozen=True)
class ServiceOptions:
    """None, or nothing, leaves a setting at the service's default. One value may stand for a list."""

    # The first is the main one. With none, every built-in environment that can run is served.
    environment: Sequence[str] | str = ()
    tasks: Sequence[Path | str] | Path | str = ()
    # "mock", "none" or addresses. With none of these, a real evaluator starts if an environment needs it.
    evaluator: Sequence[str] | str = ()
    mock_script: Path | None = None
    policy: str | None = None
    baseline: str | None = None
    rubric: str | None = None
    partial_credit: bool = False
    # Such as "0,1", or "none" for the interpreter.
    gpus: str | None = None
    workers: int | None = None
    allow_weak_sandbox: bool = False
    cache_dir: Path | None = None
    store: Path | None = None
    event_log: Path | None = None

    @property
    def environments(self) -> tuple[str, ...]:
        return _as_strings(self.environment)

    @property
    def task_paths(self) -> tuple[Path, ...]:
        return tuple(Path(path).expanduser() for path in _as_strings(self.tasks))

    @property
    def evaluators(self) -> tuple[str, ...]:
        named = [part.strip() for value in _as_strings(self.evaluator) for part in value.split(",")]
        words = (MOCK, NO_EVALUATOR)
        return tuple(dict.fromkeys(name.lower() if name.lower() in words else name for name in named if name))

    def flags(self) -> list[str]:
        """The arguments that give `kernel-env serve` these options."""
        flags = []
        for field in fields(self):
            flag, value = "--" + field.name.replace("_", "-"), getattr(self, field.name)
            if value is True:
                flags.append(flag)
            elif value is not False:
                flags += [f"{flag}={item}" for item in _as_strings(value)]
        return flags


def _as_strings(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)
