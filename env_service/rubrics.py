"""Rubrics: named parts that each score a turn, and that add up to its reward."""

import hashlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from env_service.plugins import import_object


@dataclass(frozen=True)
class Part[Result]:
    """Scores a `Result`: what an environment knows about a finished turn, such as a kernel's `Verdict`."""

    name: str
    score: Callable[[Result], float]
    weight: float = 1.0


@dataclass(frozen=True)
class Rubric[Result]:
    """Build one from `part`s with `+` and `*`, as in `0.3 * part("correct", is_correct) + other`."""

    parts: tuple[Part[Result], ...]

    def __add__(self, other: "Rubric[Result]") -> "Rubric[Result]":
        if shared := {each.name for each in self.parts} & {each.name for each in other.parts}:
            raise ValueError(f"two parts of a rubric are named {min(shared)!r}")
        return Rubric(self.parts + other.parts)

    def __mul__(self, weight: float) -> "Rubric[Result]":
        return Rubric(tuple(replace(each, weight=each.weight * weight) for each in self.parts))

    __rmul__ = __mul__

    def score(self, result: Result) -> dict[str, float]:
        """Each part's weighted score, for `Outcome.scores`."""
        return {each.name: each.weight * each.score(result) for each in self.parts}


def part[Result](name: str, score: Callable[[Result], float]) -> Rubric[Result]:
    """A rubric of one part."""
    return Rubric((Part(name, score),))


def load_rubric[Result](name: str, built_in: Mapping[str, Rubric[Result]]) -> Rubric[Result]:
    """A built-in rubric, or the `Rubric` or plain scoring function at an import path."""
    if name.lower() in built_in:
        return built_in[name.lower()]
    if ":" not in name:
        raise ValueError(f"unknown rubric {name!r}: use {', '.join(built_in)}, or module:name for your own")
    found = import_object(name)
    if isinstance(found, Rubric):
        return found
    if callable(found):
        return part(name.rpartition(":")[2], found)
    raise ValueError(f"{name!r} is neither a Rubric nor a function")


def identify_rubric(name: str) -> str:
    """Tells one loaded rubric from another: by name, and for a user's own also by the text of its file."""
    module, is_own, _ = name.partition(":")
    if not is_own:
        return name.lower()
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if not file.is_file():
        return name
    return f"{name} (file {hashlib.sha256(file.read_bytes()).hexdigest()[:12]})"
