"""The Countdown environment and its rubrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from env_service.countdown.arithmetic import MAX_CHARS, BadExpression, evaluate
from env_service.countdown.puzzles import DIFFICULTIES, Puzzle, generate_puzzles, parse_puzzle
from env_service.environment import Environment, Outcome, Setup, TaskEntry, Turn
from env_service.markup import without_markup
from env_service.rubrics import Rubric, load_rubric, part
from kernel_env.replies import strip_thinking
from kernel_env.v1.countdown_pb2 import CountdownAction, CountdownObservation, CountdownState
from kernel_env.v1.env_pb2 import Reply

_PROMPT = (
    "Use the numbers {numbers} to reach {target}. Use each number exactly once, with + - * / and brackets. "
    "Give only the expression inside answer tags, such as <answer>(1 + 2) * 3</answer>."
)
_OPEN, _CLOSE = b"<answer>", b"</answer>"


@dataclass(frozen=True)
class CountdownResult:
    """What a rubric scores."""

    correct: bool
    # The episode's first answer in tags. Paying for each would reward wrong answers before the right one.
    first_tagged: bool


_correct: Rubric[CountdownResult] = part("correctness", lambda result: result.correct)
_format: Rubric[CountdownResult] = part("format", lambda result: result.first_tagged)
RUBRICS = {"countdown": 0.9 * _correct + 0.1 * _format, "correctness": _correct}


class CountdownEnvironment(Environment[CountdownState, CountdownAction]):
    name = "countdown"
    default_max_turns = 1
    state_type = CountdownState
    action_type = CountdownAction

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.tasks:
            raise ValueError(f"countdown makes its own puzzles, and can't load {setup.tasks[0]}")
        self._rubric = load_rubric(setup.rubric or "countdown", RUBRICS)

    def tasks(self) -> Iterator[TaskEntry]:
        for difficulty, (size, count) in DIFFICULTIES.items():
            for puzzle in islice(generate_puzzles(size, seed=size), count):
                yield TaskEntry(puzzle.id, difficulty)

    def has_unlisted_task(self, task_id: str) -> bool:
        return parse_puzzle(task_id) is not None

    async def reset(self, turn: Turn, state: CountdownState) -> Outcome:
        puzzle = _puzzle(turn)
        prompt = _PROMPT.format(numbers=list(puzzle.numbers), target=puzzle.target)
        return Outcome(prompt, CountdownObservation(numbers=puzzle.numbers, target=puzzle.target))

    async def step(self, turn: Turn, state: CountdownState, action: Reply | CountdownAction) -> Outcome:
        puzzle = _puzzle(turn)
        expression = _last_answer(action.text) if isinstance(action, Reply) else action.expression
        mistake = _mistake(expression, puzzle)
        result = CountdownResult(not mistake, first_tagged=expression is not None and not state.tagged)
        state.tagged |= result.first_tagged
        shown = expression and expression[:MAX_CHARS]
        return Outcome(
            text=f"Wrong: {mistake}." if mistake else "Correct.",
            detail=CountdownObservation(numbers=puzzle.numbers, target=puzzle.target, expression=shown),
            scores=self._rubric.score(result),
            correct=result.correct,
            done=result.correct,
        )

    def show_state(self, state: CountdownState) -> CountdownState:
        return state


def _puzzle(turn: Turn) -> Puzzle:
    puzzle = parse_puzzle(turn.task_id)
    assert puzzle, "the service starts episodes only on known tasks"
    return puzzle


def _last_answer(reply: str) -> str | None:
    """Only one answer counts, so a reply can't hedge."""
    # As bytes, whose length `lower` keeps.
    text = strip_thinking(reply).encode()
    lower = text.lower()
    start = lower.rfind(_OPEN, 0, max(lower.rfind(_CLOSE), 0))
    return None if start < 0 else text[start + len(_OPEN) : lower.find(_CLOSE, start)].decode().strip()


def _without_target(expression: str, target: int) -> str:
    """One side of an equation whose other side is the target."""
    left, equals, right = (side.strip() for side in expression.partition("="))
    return left if right == str(target) else right if equals and left == str(target) else expression


def _mistake(expression: str | None, puzzle: Puzzle) -> str | None:
    if expression is None:
        return "the reply has no <answer>...</answer>"
    try:
        evaluated = evaluate(_without_target(without_markup(expression).strip("`$"), puzzle.target))
    except BadExpression as error:
        return str(error)
    if sorted(evaluated.numbers) != sorted(puzzle.numbers):
        return f"it uses {list(evaluated.numbers)}, not each of {list(puzzle.numbers)} exactly once"
    if evaluated.value != puzzle.target:
        return f"it gives {evaluated.value}, not {puzzle.target}"
    return None
