"""The flags that commands share, and how a command gets the services that it needs."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kernel_env.service_options import MOCK, ServiceOptions

EnvAddress = Annotated[
    str | None,
    Option("--env", metavar="ADDRESS", help="A running env service to use, in place of starting one."),
]
Environments = Annotated[
    list[str] | None,
    Option("--environment", metavar="NAME", help="kernel, sql, countdown or module:Class. May be repeated."),
]
Tasks = Annotated[
    list[Path] | None,
    Option(
        "--tasks",
        metavar="PATH",
        help="A folder or file of tasks, in place of the starter tasks. May be repeated.",
    ),
]
Evaluators = Annotated[
    list[str] | None,
    Option(
        "--evaluator",
        metavar="mock|ADDRESS",
        help="The mock, or running evaluators, in place of starting one. May be repeated.",
    ),
]
MockScript = Annotated[
    Path | None, Option("--mock-script", metavar="FILE", help="JSON Lines of the mock evaluator's answers.")
]
Policy = Annotated[
    str | None, Option("--policy", metavar="strict|library|any", help="What torch may do. [default: strict]")
]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="eager|compile", help="What speedups are against. [default: eager]"),
]
Rubric = Annotated[
    str | None,
    Option("--rubric", metavar="NAME", help="The first environment's rubric: a name or an import path."),
]
PartialCredit = Annotated[bool, Option("--partial-credit", help="Reward wrong kernels a little, by stage.")]
Gpus = Annotated[
    str | None,
    Option(
        "--gpus", metavar="0,1|none", help="The evaluator's GPUs; none is the interpreter. [default: all]"
    ),
]
Workers = Annotated[
    int | None,
    Option("--workers", metavar="N", min=1, help="Candidates recorded or compiled at once. [default: cores]"),
]
AllowWeakSandbox = Annotated[
    bool, Option("--allow-weak-sandbox", help="Start even if the kernel lacks a sandbox layer.")
]
CacheDir = Annotated[
    Path | None,
    Option(
        "--cache-dir", metavar="DIR", help="Where compiled kernels are kept. [default: ~/.cache/kernel-env]"
    ),
]
Store = Annotated[Path | None, Option("--store", metavar="FILE", help="The SQLite file that keeps episodes.")]
EventLog = Annotated[
    Path | None, Option("--event-log", metavar="FILE", help="JSON Lines of every reset and step.")
]

_FLAGS = {
    "environment": Environments,
    "tasks": Tasks,
    "evaluator": Evaluators,
    "mock_script": MockScript,
    "policy": Policy,
    "baseline": Baseline,
    "rubric": Rubric,
    "partial_credit": PartialCredit,
    "gpus": Gpus,
    "workers": Workers,
    "allow_weak_sandbox": AllowWeakSandbox,
    "cache_dir": CacheDir,
    "store": Store,
    "event_log": EventLog,
}
EVALUATOR_FLAGS = ("tasks", "evaluator", "mock_script", "gpus", "workers", "allow_weak_sandbox", "cache_dir")
ENV_FLAGS = (*EVALUATOR_FLAGS, "policy", "baseline", "rubric", "partial_credit", "store", "event_log")

Command = Callable[..., None]


def with_service_flags(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags, gathered in its `services: ServiceOptions` parameter."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            given = {name: value for name in names if (value := values.pop(name)) is not None}
            command(services=ServiceOptions(**given), **values)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [
            item
            for item in inspect.signature(command, eval_str=True).parameters.values()
            if item.name != "services"
        ]
        shared = [
            inspect.Parameter(name, keyword, annotation=_FLAGS[name], default=_unset(name)) for name in names
        ]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {item.name: item.annotation for item in (*own, *shared)}
        return run

    return decorate


@contextmanager
def env_address(address: str | None, options: ServiceOptions) -> Iterator[str]:
    """Yields `address`, or else that of an env service in a child process, which ends with this one."""
    from kernel_env.errors import SetupError
    from kernel_env.local import local_services

    if not address:
        with local_services(options) as services:
            yield services.env
        return
    flags = {flag.partition("=")[0] for flag in options.flags()} - {"--environment"}
    if flags:
        ignored = ", ".join(sorted(flags))
        raise SetupError(
            f"{ignored} can't change the running service at {address}: give that to kernel-env serve"
        )
    yield address


@contextmanager
def evaluator_address(options: ServiceOptions) -> Iterator[str]:
    """Yields the one address in the options, or else that of an evaluator in a child process."""
    from kernel_env.local import local_services

    if len(options.evaluators) == 1 and options.evaluators != (MOCK,):
        yield options.evaluators[0]
        return
    with local_services(options, "--no-env") as services:
        yield services.evaluator


def _unset(name: str) -> bool | None:
    return False if getattr(ServiceOptions, name) is False else None
