"""The Countdown environment and its rubrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import override

from env_service.countdown.answers import find_mistake
from env_service.countdown.arithmetic import MAX_CHARS
from env_service.countdown.puzzles import DIFFICULTIES, Puzzle, generate_puzzles, parse_puzzle
from env_service.environment import Environment, Outcome, Setup, TaskEntry, Turn
from env_service.reading.markup import tagged_answer
from env_service.rubrics import Rubric, load_rubric, part
from kernel_env.replies import answer_text
from kernel_env.v1.countdown_pb2 import CountdownAction, CountdownObservation, CountdownState
from kernel_env.v1.env_pb2 import Reply

_PROMPT = (
    "Use the numbers {numbers} to reach {target}. Use each number exactly once, with + - * / and brackets. "
    "Give only the expression inside answer tags, such as <answer>(1 + 2) * 3</answer>."
)
_NO_TAGS = "the reply has no <answer>...</answer>"
_CUT_OFF = "the reply was cut off by the token limit"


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
    """A model combines the given numbers to reach a target."""

    name = "countdown"
    default_max_turns = 1
    default_rubric = "countdown"
    state_type = CountdownState
    action_type = CountdownAction

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.tasks:
            raise ValueError(f"countdown makes its own puzzles, and can't load {setup.tasks[0]}")
        self._rubric = load_rubric(self.rubric_name, RUBRICS)

    @override
    def tasks(self) -> Iterator[TaskEntry]:
        for difficulty, (size, count) in DIFFICULTIES.items():
            for puzzle in islice(generate_puzzles(size, seed=size), count):
                yield TaskEntry(puzzle.id, difficulty)

    @override
    def has_unlisted_task(self, task_id: str) -> bool:
        return parse_puzzle(task_id) is not None

    @override
    async def reset(self, turn: Turn, state: CountdownState) -> Outcome:
        puzzle = _puzzle(turn)
        prompt = _PROMPT.format(numbers=list(puzzle.numbers), target=puzzle.target)
        return Outcome(prompt, CountdownObservation(numbers=puzzle.numbers, target=puzzle.target))

    @override
    async def step(self, turn: Turn, state: CountdownState, action: Reply | CountdownAction) -> Outcome:
        puzzle = _puzzle(turn)
        expression = tagged_answer(answer_text(action)) if isinstance(action, Reply) else action.expression
        if expression is None:
            mistake: str | None = _CUT_OFF if isinstance(action, Reply) and action.truncated else _NO_TAGS
        else:
            expression = expression.strip()
            mistake = find_mistake(expression, puzzle)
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

    @override
    def show_state(self, state: CountdownState) -> CountdownState:
        return state


def _puzzle(turn: Turn) -> Puzzle:
    puzzle = parse_puzzle(turn.task_id)
    assert puzzle, "the service starts episodes only on known tasks"
    return puzzle
