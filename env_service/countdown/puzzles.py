"""Makes puzzles. A puzzle is its own task id, so none can fall in both splits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

# For each difficulty: how many numbers a puzzle has, and how many puzzles there are.
DIFFICULTIES = {"easy": (2, 2000), "medium": (3, 4000), "hard": (4, 4000)}
MAX_NUMBER = 99
MAX_TARGET = 200

_TASK_ID = re.compile(r"([0-9]{1,6}(?:,[0-9]{1,6}){1,9})=([0-9]{1,9})")


@dataclass(frozen=True, slots=True)
class Puzzle:
    """The numbers to use, and the value to reach."""

    numbers: tuple[int, ...]
    target: int

    @property
    def id(self) -> str:
        """Such as "25,50=75"."""
        return f"{','.join(map(str, self.numbers))}={self.target}"


def parse_puzzle(task_id: str) -> Puzzle | None:
    """The puzzle that an id spells out, or None if it is no puzzle's id."""
    match = _TASK_ID.fullmatch(task_id)
    return Puzzle(tuple(map(int, match[1].split(","))), int(match[2])) if match else None


def generate_puzzles(size: int, seed: int) -> Iterator[Puzzle]:
    """Distinct puzzles. Each target is made from its numbers, so each has a solution."""
    # Of Random's methods, only this one is promised to give the same values in every Python release.
    draw = Random(seed).random
    seen: set[Puzzle] = set()
    while True:
        numbers = [1 + int(draw() * MAX_NUMBER) for _ in range(size)]
        values = list(numbers)
        while len(values) > 1:
            small, large = sorted(values.pop(int(draw() * len(values))) for _ in range(2))
            results = [large + small, large - small, large * small]
            if small and large % small == 0:
                results.append(large // small)
            values.append(results[int(draw() * len(results))])
        # Sorted, so that the order gives no hint.
        puzzle = Puzzle(tuple(sorted(numbers)), values[0])
        if 0 < puzzle.target <= MAX_TARGET and puzzle not in seen:
            seen.add(puzzle)
            yield puzzle
