"""Lets a dataclass's fields be command-line flags, so that a setting is declared in one place."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_type_hints


@dataclass(frozen=True)
class Flag:
    """Goes in a field's `Annotated`. The field `cache_dir` then is the flag `--cache-dir`."""

    help: str
    # What stands for the value in `--help`.
    metavar: str | None = None
    minimum: int | None = None
    maximum: int | None = None
    # The service that it sets up. A command offers only the flags of the services that it may start.
    service: Literal["env", "evaluator"] = "env"


def flag_name(field: str) -> str:
    """The field's name as it is typed on a command line."""
    return "--" + field.replace("_", "-")


def flags_of(settings: type) -> dict[str, Flag]:
    """The `Flag` of each field of a dataclass."""
    hints = get_type_hints(settings, include_extras=True)
    return {field.name: hints[field.name].__metadata__[0] for field in fields(settings)}


def filled_from[T](settings: type[T], *sources: Any, **given: Any) -> T:
    """Makes a dataclass from `given`, and from those fields of the sources that it shares by name.

    A value of None leaves the field at its default.
    """
    values = {
        field.name: getattr(source, field.name) for source in sources for field in fields(source)
    } | given
    wanted = (field.name for field in fields(settings))  # type: ignore[arg-type]
    return settings(**{name: values[name] for name in wanted if values.get(name) is not None})
