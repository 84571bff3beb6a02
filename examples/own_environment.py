"""An environment of your own: guess a number, told "higher" or "lower".

kernel-env serve --environment examples.own_environment:Guess
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from google.protobuf.struct_pb2 import ListValue

from env_service.environment import Environment, Outcome, Setup, TaskEntry, Turn
from env_service.rubrics import Rubric, load_rubric, part
from kernel_env.replies import answer_text
from kernel_env.v1.env_pb2 import Reply


@dataclass(frozen=True)
class Result:
    correct: bool
    repeated: bool


CORRECT: Rubric[Result] = part("correct", lambda result: result.correct)
RUBRICS = {"guess": CORRECT + -0.1 * part("repeated", lambda result: result.repeated)}


class Guess(Environment[ListValue, Reply]):
    name = "guess"
    default_max_turns = 7
    default_rubric = "guess"
    # Any protobuf message. The service stores it with each turn, so an episode outlasts a restart.
    state_type = ListValue

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._rubric = load_rubric(self.rubric_name, RUBRICS)

    def tasks(self) -> Iterator[TaskEntry]:
        return (TaskEntry(f"game-{number}") for number in range(500))

    async def reset(self, turn: Turn, state: ListValue) -> Outcome:
        return Outcome("Guess my number, from 1 to 100. Reply with one number.")

    async def step(self, turn: Turn, state: ListValue, action: Reply) -> Outcome:
        numbers = re.findall(r"\b[0-9]{1,3}\b", answer_text(action))
        if not numbers:
            return Outcome("Reply with one number.")
        guess, secret = int(numbers[-1]), Random(turn.task_id).randint(1, 100)
        result = Result(correct=guess == secret, repeated=guess in state.items())
        state.append(guess)
        text = "Correct." if result.correct else "Higher." if secret > guess else "Lower."
        return Outcome(text, scores=self._rubric.score(result), correct=result.correct, done=result.correct)
