"""A rubric of your own for kernels: the usual reward, and a bonus for beating PyTorch by a fifth.

kernel-env serve --rubric examples.own_rubric:RUBRIC
"""

from env_service.kernel.rubrics import RUBRICS
from env_service.rubrics import part
from kernel_env.v1.verdict_pb2 import Verdict


def clearly_faster(verdict: Verdict) -> float:
    return verdict.correct and verdict.speedup >= 1.2


RUBRIC = RUBRICS["speedup"] + 0.5 * part("clearly_faster", clearly_faster)
