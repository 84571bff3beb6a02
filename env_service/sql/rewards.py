"""The three rewards. Exploring earns at most 0.45 an episode, however long; the right answer earns 1."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from env_service.rubrics import Rubric, part
from env_service.sql.runner import Rows

PROGRESS_WEIGHT = 0.15
SUCCESS = 0.02
NEW_INFORMATION = 0.01
REPEAT = -0.01
STEP = -0.005
# The most that successes and new information add up to in an episode.
MAX_EXPLORATION_BONUS = 0.3


@dataclass(frozen=True)
class SqlResult:
    """What a rubric scores."""

    correct: bool = False
    # How far this step raised the episode's best progress.
    progress_gain: float = 0.0
    operational: float = 0.0


_correct: Rubric[SqlResult] = part("correctness", lambda result: result.correct)
_progress: Rubric[SqlResult] = part("progress", lambda result: result.progress_gain)
_operational: Rubric[SqlResult] = part("operational", lambda result: result.operational)
RUBRICS = {"exploration": _correct + PROGRESS_WEIGHT * _progress + _operational, "correctness": _correct}


def progress(rows: Rows, gold: Rows) -> float:
    """How near `rows` come to `gold`, from 0 to 1."""
    if not rows:
        return 0.0
    values, gold_values = _values(rows), _values(gold)
    count = min(len(rows), len(gold)) / max(len(rows), len(gold))
    shared = len(values & gold_values) / len(values | gold_values)
    gold_numbers = _numbers(gold_values)
    nearness = _nearness(_numbers(values), gold_numbers) if gold_numbers else shared
    return 0.25 * count + 0.5 * shared + 0.25 * nearness


def _values(rows: Rows) -> set[object]:
    return {cell.casefold() if isinstance(cell, str) else cell for row in rows for cell in row}


def _numbers(values: set[object]) -> list[float]:
    return sorted(value for value in values if isinstance(value, int | float) and math.isfinite(value))


def _nearness(numbers: Sequence[float], gold_numbers: Sequence[float]) -> float:
    """1 where each gold number is met, and less with its relative distance from the nearest one."""
    if not numbers:
        return 0.0
    total = 0.0
    for gold in gold_numbers:
        place = bisect_left(numbers, gold)
        distance = min(abs(number - gold) for number in numbers[max(place - 1, 0) : place + 1])
        total += 1 / (1 + distance / (abs(gold) or 1))
    return total / len(gold_numbers)
