"""Decides whether a candidate is right. The same on the GPU and in the interpreter."""

import math
from collections.abc import Callable

import torch

from evaluator_service.judge import compare
from evaluator_service.rejection import Rejected
from evaluator_service.replay.candidate import Run
from evaluator_service.replay.faults import TaskFailed
from evaluator_service.replay.reference import MAX_TOLERANCE, OWN_ERROR_FACTOR, Reference
from evaluator_service.runner.timing.sampling import Draw
from kernel_env.v1 import verdict_pb2 as pb

_INPUTS = {
    pb.INPUT_KIND_TASK: "the task's own inputs",
    pb.INPUT_KIND_SIGNED: "inputs of both signs",
    pb.INPUT_KIND_RESCALED: "inputs of both signs, several times larger than the task's",
    pb.INPUT_KIND_OUTLIERS: "inputs with a few large outliers",
    pb.INPUT_KIND_POSITION_SCALED: "inputs whose rows and columns each have their own scale",
    pb.INPUT_KIND_NEAR_UNIT: "inputs near 1 and -1",
    pb.INPUT_KIND_SPIKES: "inputs with a few huge values",
}
# The reference is far quicker with TF32 on. Whatever is within this part of the base tolerance of that
# output is also within the widened tolerance of the exact one, which then need not be computed.
TF32_MARGIN = 1 - 1 / OWN_ERROR_FACTOR


class Judge:
    def __init__(self, reference: Reference, run_candidate: Callable[[Draw, bool], Run]) -> None:
        self.trials: list[pb.Trial] = []
        # One for each trial, taken between the candidate's runs.
        self.reference_ms: list[float] = []
        self._reference = reference
        self._run_candidate = run_candidate

    def start_over(self) -> None:
        self.trials.clear()
        self.reference_ms.clear()

    def run(self, draw: Draw, checked: bool) -> tuple[float, float]:
        """Device milliseconds and wall-clock seconds of the candidate. Raises `Rejected` if it is wrong."""
        run = self._run_candidate(draw, checked)
        if checked:
            self.check(draw, run)
        return run.device_ms, run.wall_s

    def check(self, draw: Draw, run: Run) -> None:
        # The reference is built only now, so nothing of it was there for the candidate to read or change.
        reference = self._reference
        reference.build()
        expected, reference_ms, _ = reference.timed(draw, run.inputs)
        self.reference_ms.append(reference_ms)
        run.inputs = None
        tolerances = [reference.base_tolerance(want) for want in expected]
        gaps = _differences(run.outputs, expected, tolerances)
        reference.refuse_overflow(draw, gaps)
        margin = TF32_MARGIN if reference.uses_tf32 else 1.0
        if not all(tolerance.admits(gap, margin) for tolerance, gap in zip(tolerances, gaps, strict=True)):
            expected, widened = reference.calibrate(draw, expected)
            tolerances = _capped(draw, tolerances, widened)
            gaps = _differences(run.outputs, expected, tolerances)
        reference.module.release()

        failed = [index for index, gap in enumerate(gaps) if not tolerances[index].admits(gap)]
        index = failed[0] if failed else max(range(len(gaps)), key=lambda i: gaps[i].error)
        gap, tolerance = gaps[index], tolerances[index]
        self.trials.append(
            pb.Trial(kind=draw.kind, seed=draw.seed, error=gap.error, tolerance=tolerance.error)
        )
        if failed:
            subject = f"Output {index}" if len(gaps) > 1 else "The output"
            passed = ", though it is right on the task's own" if draw.kind != pb.INPUT_KIND_TASK else ""
            sentences = [
                f"{subject} is wrong on {_INPUTS[draw.kind]}{passed}.",
                compare.locate(run.outputs[index], expected[index], tolerance, gap.scale),
            ]
            if compare.is_inexact(expected[index]) and math.isfinite(gap.error):
                sentences.append(
                    f"The relative L2 error is {gap.error:.2g}; {tolerance.error:.2g} is allowed."
                )
            raise Rejected(pb.STAGE_CORRECTNESS, " ".join(sentences))


def _capped(
    draw: Draw, base: list[compare.Tolerance], widened: list[compare.Tolerance]
) -> list[compare.Tolerance]:
    if draw.kind != pb.INPUT_KIND_TASK and not all(each.error <= MAX_TOLERANCE for each in widened):
        raise TaskFailed("the reference is unstable", draw.kind)
    capped = compare.Tolerance.of(MAX_TOLERANCE)
    return [
        wide if wide.error <= MAX_TOLERANCE else capped if narrow.error else narrow
        for narrow, wide in zip(base, widened, strict=True)
    ]


def _differences(
    outputs: list[torch.Tensor], expected: list[torch.Tensor], tolerances: list[compare.Tolerance]
) -> list[compare.Difference]:
    return list(map(compare.difference, outputs, expected, (tolerance.slack for tolerance in tolerances)))
