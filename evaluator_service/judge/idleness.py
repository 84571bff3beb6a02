"""Finds the token kernel: one that is launched only so that torch may do the work."""

from evaluator_service.judge.candidate import Candidate
from evaluator_service.judge.judge import Judge
from evaluator_service.rejection import Rejected
from evaluator_service.replay.draws import Draw
from evaluator_service.replay.module import Run
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT


class IdlenessCheck:
    """Runs each trial again without the launches, until one shows that they matter."""

    def __init__(self, candidate: Candidate, judge: Judge, suspected: bool) -> None:
        self._candidate = candidate
        self._judge = judge
        self._suspected = suspected

    def after(self, draw: Draw, checked: Run) -> None:
        if self._suspected:
            self._suspected = self._judge.agree(self._candidate.without_launches(draw), checked)

    def conclude(self) -> None:
        if self._suspected:
            message = (
                "The output is just as right with the Triton launches left out: torch does all the work."
            )
            raise Rejected(STAGE_FORMAT, message)
