"""Words pydantic's complaints about a setting or a log for the person who must fix it."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_UNKNOWN = ("unexpected_keyword_argument", "extra_forbidden", "invalid_key")
# By the first word of pydantic's error type, such as `int_parsing`.
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    "tuple": "a list",
    "list": "a list",
    "sequence": "a list",
    "is": "a list",
    "dict": "a mapping",
    "dataclass": "a mapping",
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def first_problem(error: ValidationError) -> tuple[str, str | None]:
    """The dotted name of the first bad value, and what is wrong with it: None if the name is unknown."""
    problem = error.errors(include_url=False)[0]
    # For a union, pydantic adds the member that it tried to the name, such as `json-or-python[...]`.
    name = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    return name, None if problem["type"] in _UNKNOWN else _complaint(problem)


def unknown_setting(name: str, known: Iterable[str]) -> str:
    """Suggests the nearest of `known`, which are the names in the same section as `name`."""
    nearest = difflib.get_close_matches(name.rpartition(".")[2], list(known), n=1)
    return f"unknown setting {name}" + "".join(f"; did you mean {each}?" for each in nearest)


def _complaint(problem: ErrorDetails) -> str:
    value, limits = problem["input"], problem.get("ctx", {})
    if problem["type"] == "value_error":
        return str(limits["error"])
    if problem["type"] == "literal_error":
        wanted = "one of " + limits["expected"].replace("'", "").replace(" or ", ", ")
    elif bound := next((name for name in _BOUNDS if name in limits), None):
        wanted = f"{_BOUNDS[bound]} {limits[bound]:.12g}"
    elif not (wanted := _WANTED.get(problem["type"].partition("_")[0], "")):
        return f"is refused: {problem['msg']}"
    shown = type(value).__name__ if isinstance(value, list | dict) else f"{value!r:.60}"
    return f"must be {wanted}, not {shown}"
