"""Reads YAML into dataclasses, and names the setting that doesn't fit its annotation."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import yaml

from kernel_env.errors import SetupError


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{source} is not valid YAML: {error}") from error


def unknown_setting(name: object, known: Sequence[str], section: str = "") -> SetupError:
    hints = "".join(f"; did you mean {hint}?" for hint in difflib.get_close_matches(str(name), known, n=1))
    return SetupError(f"unknown setting {section}{name}{hints}")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.YAMLError(f"{name} is given twice, again on line {key.start_mark.line + 1}")
            seen.add(name)
        return super().construct_mapping(node, deep)


# YAML 1.1 takes `1e-5`, the way that everyone writes a learning rate, for a string.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+$"), None
)


def with_value(section: object, names: list[str], value: object) -> object:
    """A copy of `section` with `value` at the end of this path of keys."""
    if not names:
        return value
    if not isinstance(section, dict | None):
        raise SetupError(f"can't set {'.'.join(names)} inside {section!r:.60}, which is not a mapping")
    section = section or {}
    return section | {names[0]: with_value(section.get(names[0]), names[1:], value)}


def convert(value: Any, kind: Any, name: str) -> Any:
    """`value` as the annotation `kind` wants it."""
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        kinds = get_type_hints(kind)
        section = f"{name}." if name else ""
        for key in value.keys() - kinds.keys():
            raise unknown_setting(key, list(kinds), section)
        # A key with nothing after it keeps its default.
        given = {key: item for key, item in value.items() if item is not None}
        return kind(**{key: convert(item, kinds[key], section + key) for key, item in given.items()})
    options = [option for option in _options(kind) if option is not NoneType]
    for option in options:
        origin = get_origin(option)
        if origin is Literal and str(value).lower() in get_args(option):
            return str(value).lower()
        if origin is Sequence and isinstance(value, list | tuple | str):
            items = [value] if isinstance(value, str) else value
            return tuple(convert(item, get_args(option)[0], name) for item in items)
        if option is Path and isinstance(value, str | Path):
            return Path(value).expanduser()
        if (option, type(value)) in ((float, int), (str, int)):
            return option(value)
        if type(value) is (dict if origin is Mapping else option):
            return value
    wanted = " or ".join(dict.fromkeys(map(_describe, options)))
    got = type(value).__name__ if isinstance(value, list | dict) else f"{value!r:.60}"
    raise SetupError(f"{name or 'the config'} must be {wanted}, not {got}")


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if isinstance(kind, UnionType) else (kind,)


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
    return "a list" if get_origin(kind) is Sequence else words.get(kind, "a mapping")
