"""How the services are set up: one field for each flag that `kernel-env serve` shares with other commands.

To add a flag, add its field here. Every command that starts the service then offers it, and its value
reaches the field of the same name in `EnvOptions` or `EvaluatorOptions`.

Every command imports this module before it reads its arguments, so it must import nothing slow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated

from kernel_env.flags import Flag, flag_name, flags_of

# What `evaluator` may hold in place of addresses.
MOCK = "mock"
INTERPRETER = "interpreter"
NO_EVALUATOR = "none"
_WORDS = (MOCK, INTERPRETER, NO_EVALUATOR)

_EvaluatorFlag = partial(Flag, service="evaluator")


@dataclass(frozen=True)
class ServiceOptions:
    """None, or nothing, leaves a setting at the service's default. One value may stand for a list."""

    # The first is the main one. With none, every built-in environment that can run is served.
    environment: Annotated[
        Sequence[str] | str, Flag("kernel, sql, countdown or module:Class. May be repeated.", "NAME")
    ] = ()
    tasks: Annotated[
        Sequence[Path | str] | Path | str,
        _EvaluatorFlag("A folder or file of tasks, in place of the starter tasks. May be repeated.", "PATH"),
    ] = ()
    # Without it, an evaluator starts on this machine's GPUs, if an environment needs one.
    evaluator: Annotated[
        Sequence[str] | str,
        _EvaluatorFlag(
            "What judges, in place of this machine's GPUs. An address may be repeated.",
            "interpreter|mock|ADDRESS",
        ),
    ] = ()
    mock_script: Annotated[
        Path | None, _EvaluatorFlag("JSON Lines of the mock evaluator's answers.", "FILE")
    ] = None
    policy: Annotated[str | None, Flag("What torch may do. [default: library]", "strict|library|any")] = None
    baseline: Annotated[str | None, Flag("What speedups are against. [default: eager]", "eager|compile")] = (
        None
    )
    rubric: Annotated[
        str | None, Flag("The first environment's rubric: a name or an import path.", "NAME")
    ] = None
    partial_credit: Annotated[bool, Flag("Reward wrong kernels a little, by stage.")] = False
    gpus: Annotated[
        str | None,
        _EvaluatorFlag("The evaluator's GPUs; none is the interpreter. [default: all]", "0,1|none"),
    ] = None
    workers: Annotated[
        int | None,
        _EvaluatorFlag("Candidates recorded or compiled at once. [default: cores]", "N", minimum=1),
    ] = None
    allow_weak_sandbox: Annotated[bool, _EvaluatorFlag("Start even if Linux lacks a sandbox layer.")] = False
    cache_dir: Annotated[
        Path | None, _EvaluatorFlag("Where compiled kernels are kept. [default: ~/.cache/kernel-env]", "DIR")
    ] = None
    store: Annotated[Path | None, Flag("The SQLite file that keeps episodes.", "FILE")] = None
    event_log: Annotated[Path | None, Flag("JSON Lines of every reset and step.", "FILE")] = None
    prompt_template: Annotated[Path | None, Flag("Jinja for a kernel task's prompt.", "FILE")] = None
    system_template: Annotated[Path | None, Flag("Jinja for a system message before it.", "FILE")] = None
    feedback_template: Annotated[Path | None, Flag("Jinja for the feedback on a kernel.", "FILE")] = None
    precision: Annotated[
        str | None, Flag("Cast each task's floats to this. [default: as the task has them]", "fp32|bf16|fp16")
    ] = None
    backward: Annotated[bool, Flag("Also check gradients, and time forward plus backward.")] = False
    protocol: Annotated[
        str | None, Flag("Also score on that benchmark's own terms: one attempt, any, fp32.", "kernelbench")
    ] = None

    @property
    def environments(self) -> tuple[str, ...]:
        """`environment`, always as a tuple."""
        return _as_strings(self.environment)

    @property
    def task_paths(self) -> tuple[Path, ...]:
        """`tasks`, always as a tuple of paths."""
        return tuple(Path(path).expanduser() for path in _as_strings(self.tasks))

    @property
    def evaluators(self) -> tuple[str, ...]:
        """`evaluator`, split at commas, without repeats, and with its words in lower case."""
        named = [part.strip() for value in _as_strings(self.evaluator) for part in value.split(",")]
        return tuple(
            dict.fromkeys(name.lower() if name.lower() in _WORDS else name for name in named if name)
        )

    @property
    def evaluator_addresses(self) -> tuple[str, ...]:
        """The evaluators that run elsewhere."""
        return tuple(name for name in self.evaluators if name not in _WORDS)

    @property
    def stand_in(self) -> str | None:
        """MOCK or INTERPRETER, if the user asked by name for one in place of a GPU."""
        if MOCK in self.evaluators:
            return MOCK
        no_gpus = (self.gpus or "").strip().lower() == "none"
        return INTERPRETER if no_gpus or INTERPRETER in self.evaluators else None

    def flags(self) -> list[str]:
        """The arguments that give `kernel-env serve` these options."""
        flags = []
        for field in fields(self):
            flag, value = flag_name(field.name), getattr(self, field.name)
            if value is True:
                flags.append(flag)
            elif value is not False:
                flags += [f"{flag}={item}" for item in _as_strings(value)]
        return flags


# The fields that an evaluator needs, and those that an env service with its evaluator needs. Commands that
# play one environment have an --environment of their own, and only those that score offer --protocol.
EVALUATOR_FLAGS = tuple(
    name for name, flag in flags_of(ServiceOptions).items() if flag.service == "evaluator"
)
ENV_FLAGS = tuple(name for name in flags_of(ServiceOptions) if name not in ("environment", "protocol"))
# How a task is run, and all that decides a verdict beside the task and the code.
TASK_MODE_FLAGS = ("precision", "backward")
JUDGING_FLAGS = ("policy", "baseline", *TASK_MODE_FLAGS)
TEMPLATE_FLAGS = ("prompt_template", "system_template", "feedback_template")


def _as_strings(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)
