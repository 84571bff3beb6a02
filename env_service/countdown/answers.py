"""Judges the text of a Countdown answer."""

import re

from env_service.countdown.arithmetic import MAX_CHARS, BadExpression, Evaluated, evaluate
from env_service.countdown.puzzles import Puzzle
from env_service.reading.markup import without_markup

_EQUALS = re.compile(r"==?")
_CHECK_MARKS = " \N{CHECK MARK}\N{HEAVY CHECK MARK}\N{WHITE HEAVY CHECK MARK}\N{VARIATION SELECTOR-16}"


def find_mistake(answer: str, puzzle: Puzzle) -> str | None:
    """Why the answer is wrong, in words for the model. None if it is right.

    It may be an equation, such as "(1 + 2) * 3 = 3 * 3 = 9". Every side must then give the target, so a
    second side can't be a second guess.
    """
    if len(answer) > MAX_CHARS:
        return f"it is longer than {MAX_CHARS} characters"
    try:
        sides = [_evaluate(side) for side in _EQUALS.split(without_markup(answer.rstrip(_CHECK_MARKS)))]
    except BadExpression as error:
        return str(error)
    if not any(sorted(side.numbers) == sorted(puzzle.numbers) for side in sides):
        used = max((side.numbers for side in sides), key=len)
        return f"it uses {list(used)}, not each of {list(puzzle.numbers)} exactly once"
    wrong = next((side.value for side in sides if side.value != puzzle.target), None)
    return None if wrong is None else f"it gives {wrong}, not {puzzle.target}"


def _evaluate(side: str) -> Evaluated:
    return evaluate(without_markup(side).strip("`$"))
