"""Judges the search's fastest kernels again, since the best of many verdicts is partly luck."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernel_env.errors import StatusError
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE, Verdict
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests
from trainer.run.episodes import Episode

FINALISTS = 3
VERDICTS_EACH = 3


@dataclass(frozen=True)
class Finalist:
    """An attempt whose kernel passed every fresh verdict."""

    attempt: Episode
    verdicts: Sequence[Verdict]
    # Its verdict against `torch.compile`, or why there is none.
    against_compile: Verdict | str = "nothing is timed without a GPU"

    @property
    def speedup(self) -> float | None:
        """The median of the fresh verdicts, against eager PyTorch. None if nothing was timed."""
        speedups = [verdict.speedup for verdict in self.verdicts if verdict.HasField("speedup")]
        return statistics.median(speedups) if speedups else None


@dataclass(frozen=True)
class Final:
    """Each verdict draws new weights and inputs, since no request names a seed."""

    requests: VerdictRequests
    # A request without its code.
    template: EvaluateRequest
    on_rejected: Callable[[Episode, Verdict], None]

    async def winner(self, ranked: Sequence[Episode]) -> Finalist | None:
        """The fastest, by fresh verdicts, of the first few attempts that pass them all."""
        waiting, finalists = iter(ranked), list[Finalist]()
        while True:
            while len(finalists) < FINALISTS and (attempt := next(waiting, None)):
                if finalist := await self._judged_again(attempt):
                    finalists.append(finalist)
            if not finalists:
                return None
            finalists.sort(key=lambda each: -(each.speedup or 0))
            if winner := await self._against_compile(finalists.pop(0)):
                return winner

    async def _judged_again(self, attempt: Episode) -> Finalist | None:
        verdicts = []
        for _ in range(VERDICTS_EACH):
            if (verdict := await self._passing_verdict(attempt, EvaluateRequest())) is None:
                return None
            verdicts.append(verdict)
        return Finalist(attempt, verdicts)

    async def _against_compile(self, finalist: Finalist) -> Finalist | None:
        if finalist.speedup is None:
            return finalist
        try:
            verdict = await self._passing_verdict(
                finalist.attempt, EvaluateRequest(baseline=BASELINE_COMPILE)
            )
        except StatusError as error:
            # As when torch can't compile the task, or a remote evaluator did not load it.
            return replace(finalist, against_compile=error.message)
        return None if verdict is None else replace(finalist, against_compile=verdict)

    async def _passing_verdict(self, attempt: Episode, request: EvaluateRequest) -> Verdict | None:
        request.MergeFrom(self.template)
        request.code = attempt.turns[0].code
        verdict = (await self.requests.answer(request)).result
        # Only an audit gives words in place of a verdict, and the task has passed its own.
        assert isinstance(verdict, Verdict)
        if verdict.correct:
            return verdict
        self.on_rejected(attempt, verdict)
        return None
