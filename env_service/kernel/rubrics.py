"""How a kernel's verdict becomes a reward."""

import math
from collections.abc import Callable

from env_service.rubrics import Rubric, part
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS, STAGE_RUNTIME, STAGE_TIMEOUT, Verdict

_PARTIAL_CREDIT = {STAGE_RUNTIME: 0.02, STAGE_TIMEOUT: 0.02, STAGE_CORRECTNESS: 0.05}


def speed_part(score: Callable[[float], float], name: str = "speedup") -> Rubric[Verdict]:
    """Scores a correct kernel's speedup, and gives a wrong one 0. An untimed one counts as 1x."""

    def of_verdict(verdict: Verdict) -> float:
        return score(verdict.speedup if verdict.HasField("speedup") else 1.0) if verdict.correct else 0.0

    return part(name, of_verdict)


def _doublings(speedup: float) -> float:
    return min(max(math.log2(speedup), -0.2), 3.0)


def _smooth(speedup: float) -> float:
    return _doublings(speedup) if speedup >= 1 else 0.2 * (speedup - 1)


CORRECT: Rubric[Verdict] = part("correct", lambda verdict: float(verdict.correct))
TRITON_SHARE: Rubric[Verdict] = part("triton_share", lambda verdict: verdict.correct * verdict.triton_share)
FLOOR_SHARE: Rubric[Verdict] = part("floor_share", lambda verdict: verdict.correct * verdict.floor_share)
PARTIAL_CREDIT: Rubric[Verdict] = part(
    "partial_credit", lambda verdict: _PARTIAL_CREDIT.get(verdict.stage, 0.0)
)

DEFAULT = "speedup"
RUBRICS = {
    "speedup": 0.3 * CORRECT + speed_part(_doublings),
    "correctness": CORRECT,
    "smooth": 0.3 * CORRECT + speed_part(_smooth),
    "kevin": 0.3 * CORRECT + speed_part(lambda speedup: speedup),
    "dr-kernel": CORRECT + speed_part(lambda speedup: min(speedup, 3.0)) + TRITON_SHARE,
    "speed-of-light": 0.3 * CORRECT + FLOOR_SHARE,
}
