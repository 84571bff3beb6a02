"""Gives commands the flags that set up the services."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

from typer import Option

from kernel_env.flags import flag_name, flags_of
from kernel_env.service_options import ServiceOptions

EnvAddress = Annotated[
    str | None,
    Option("--env", metavar="ADDRESS", help="A running env service to use, in place of starting one."),
]

type Command = Callable[..., None]


def with_service_flags(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags, or all, gathered in its `services: ServiceOptions` parameter."""
    return with_flags("services", ServiceOptions, *names)


def with_flags(parameter: str, settings: type, *names: str) -> Callable[[Command], Command]:
    """Gives a command a flag for each named field of a dataclass, or for all, gathered in one parameter."""
    added = {name: flag for name, flag in _as_parameters(settings).items() if not names or name in names}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            given = {name: value for name in added if (value := values.pop(name)) is not None}
            command(**{parameter: settings(**given)}, **values)

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [*(item for item in own if item.name != parameter), *added.values()]
        # Typer reads a command's flags from these two.
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {item.name: item.annotation for item in parameters}
        return run

    return decorate


@functools.cache
def _as_parameters(settings: type) -> dict[str, inspect.Parameter]:
    hints, parameters = get_type_hints(settings), {}
    for name, flag in flags_of(settings).items():
        kind, default = hints[name], getattr(settings, name)
        if default == ():
            # A flag that may be repeated.
            kind, default = (list[Path] if Path in get_args(kind) else list[str]) | None, None
        option = Option(
            flag_name(name), help=flag.help, metavar=flag.metavar, min=flag.minimum, max=flag.maximum
        )
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option], default=default
        )
    return parameters
