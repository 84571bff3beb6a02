"""Chooses a candidate's trials, and compares its results with the reference's."""

import math
from collections.abc import Iterator, Sequence

import torch

from evaluator_service.judge import compare, signal
from evaluator_service.judge.allowance import MAX_TOLERANCE, OWN_ERROR_FACTOR, Allowance, Target
from evaluator_service.judge.reference import Reference
from evaluator_service.judge.signal import Signal
from evaluator_service.plan import gradients, traits
from evaluator_service.rejection import Rejected
from evaluator_service.replay.draws import Draw, Draws
from evaluator_service.replay.faults import TaskFailed
from evaluator_service.replay.module import Run
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.workers_pb2 import JudgeJob

# Draws of the weights for one trial, while they leave the reference with no signal.
ATTEMPTS = 3
# The reference is far quicker with TF32 on. Whatever is within this part of the tolerance of that
# result is also within the calibrated tolerance of the exact one, which then need not be computed.
TF32_MARGIN = 1 - 1 / OWN_ERROR_FACTOR
_INPUTS = {
    pb.INPUT_KIND_TASK: "the task's own inputs",
    pb.INPUT_KIND_SIGNED: "inputs of both signs",
    pb.INPUT_KIND_RESCALED: "larger inputs of both signs, with some rows all negative",
    pb.INPUT_KIND_OUTLIERS: "inputs with a few large outliers",
    pb.INPUT_KIND_POSITION_SCALED: "inputs whose rows and columns each have their own scale, some tiny",
    pb.INPUT_KIND_NEAR_UNIT: "inputs near 1 and -1",
    pb.INPUT_KIND_SPIKES: "inputs with a few huge values",
}


class Judge:
    """Use it as `for draw in judge.draws(): judge.check(draw, run_the_candidate(draw))`."""

    def __init__(self, job: JudgeJob, reference: Reference) -> None:
        self.trials: list[pb.Trial] = []
        # One for each check, taken between the candidate's runs.
        self.reference_ms: list[float] = []
        self._job = job
        self._reference = reference
        self._allowance = Allowance(reference)
        self._output_count = len(job.task.steady.outputs)
        self._batched = [traits.has_batch(job.task, view) for view in reference.module.result_views]
        self._overflow = OverflowCheck(job.task)
        self._has_signal = self._any_had_signal = False
        self._tolerances: list[compare.Tolerance] = []

    def draws(self) -> Iterator[Draw]:
        """A trial without signal proves nothing, as when a drawn bias saturates a clamp, so it is redrawn."""
        draws = Draws(self._job.seed)
        for index, spec in enumerate(self._job.trials):
            for attempt in range(ATTEMPTS):
                del self.trials[index:]
                yield draws.of_trial(index, spec, attempt)
                if self._has_signal or not self._reference.has_weights:
                    break
        if not self._any_had_signal:
            raise TaskFailed("its output does not depend on its inputs, so any kernel would look right")

    def check(self, draw: Draw, run: Run) -> None:
        """Notes a trial. Raises `Rejected` if the run is wrong."""
        # The reference is built only now, so nothing of it was there for the candidate to read or change.
        reference = self._reference.timed(draw, run.inputs)
        run.inputs = None
        self.reference_ms.append(reference.device_ms)
        targets, gaps, signals = self._compare(draw, run.results, reference)
        self._reference.release()
        self._tolerances = [target.tolerance for target in targets]

        failed = [index for index, gap in enumerate(gaps) if not targets[index].tolerance.admits(gap)]
        index = failed[0] if failed else max(range(len(gaps)), key=lambda i: gaps[i].error)
        self.trials.append(
            pb.Trial(
                kind=draw.kind,
                weights=draw.weights.kind,
                seed=draw.seed,
                error=gaps[index].error,
                tolerance=targets[index].tolerance.error,
                signal=signals[index].size,
            )
        )
        if failed:
            message = self._describe(draw, index, run.results[index], targets[index], gaps[index])
            raise Rejected(pb.STAGE_CORRECTNESS, message)

    def agree(self, results: Sequence[torch.Tensor], checked: Run) -> bool:
        """Whether these are as good as the results of the run that was checked last."""
        return all(
            tolerance.admits(compare.difference(got, want, tolerance.slack))
            for got, want, tolerance in zip(results, checked.results, self._tolerances, strict=True)
        )

    def _compare(
        self, draw: Draw, results: list[torch.Tensor], reference: Run
    ) -> tuple[list[Target], list[compare.Difference], list[Signal]]:
        """Runs the reference again only where the verdict needs it: for the signal, then its own error."""
        expected, margin = reference.results, TF32_MARGIN if self._reference.uses_tf32 else 1.0
        signals = self._estimated_signals(reference)

        def measure(targets: list[Target]) -> tuple[list[Target], list[compare.Difference], bool]:
            gaps = [target.gap(got) for target, got in zip(targets, results, strict=True)]
            return (
                targets,
                gaps,
                all(t.tolerance.admits(gap, margin) for t, gap in zip(targets, gaps, strict=True)),
            )

        def for_signals() -> list[Target]:
            return [self._allowance.for_signal(e, s) for e, s in zip(expected, signals, strict=True)]

        targets, gaps, passes = measure(for_signals())
        self._overflow.check(draw, all(gap.expected_is_finite for gap in gaps))
        # No calibration excuses NaN, which many wrong kernels leave. A varied trial may be at fault itself.
        if draw.is_as_written and any(math.isinf(gap.error) and gap.scale for gap in gaps):
            return targets, gaps, signals

        must_show_signal = self._reference.has_weights or not self._any_had_signal
        if not passes or (must_show_signal and not self._all_have_signal(signals)):
            signals = self._measured_signals(draw, reference, signals)
            targets, gaps, passes = (targets, gaps, True) if passes else measure(for_signals())
        self._has_signal = self._all_have_signal(signals)
        self._any_had_signal |= any(each.is_present for each in signals)
        if not passes:
            calibrated = self._allowance.calibrated(draw, expected, signals)
            targets, gaps, _ = measure(calibrated)
            for target, gap in zip(targets, gaps, strict=True):
                _refuse_instability(draw, target.tolerance, gap)
        return targets, gaps, signals

    def _all_have_signal(self, signals: list[Signal]) -> bool:
        return all(each.is_present for each in signals[: gradients.forward_count(self._job.task)])

    def _estimated_signals(self, reference: Run) -> list[Signal]:
        return [
            (Signal() if before is None else signal.of_effect(result, before)).of_size(
                signal.from_rows(result) if has_rows else None
            )
            for result, before, has_rows in zip(
                reference.results, reference.before, self._batched, strict=True
            )
        ]

    def _measured_signals(self, draw: Draw, reference: Run, estimates: list[Signal]) -> list[Signal]:
        twins = self._reference.results(draw.twin())
        return [
            estimate.of_size(signal.between(result, twin))
            for estimate, result, twin in zip(estimates, reference.results, twins, strict=True)
        ]

    def _describe(
        self, draw: Draw, index: int, got: torch.Tensor, target: Target, gap: compare.Difference
    ) -> str:
        outputs = self._output_count
        if index >= outputs:
            subject = f"The reference updates {self._job.effects[index - outputs].name} in place, and yours"
        else:
            subject = gradients.output_name(self._job.task, index)
        circumstances = [_INPUTS[draw.kind]]
        if draw.weights.kind != pb.WEIGHT_KIND_TASK and self._reference.has_weights:
            circumstances.append("with weights of other sizes and signs")
        if draw.shuffled and self._reference.has_shuffled_inputs:
            circumstances.append("with masks, indices and constant inputs rearranged")
        if draw.repeated:
            circumstances.append("in a later call that finds your module's tensors as the last one left them")
        if draw.trial:
            circumstances.append("though it is right on the task's own")
        sentences = [
            f"{subject} is wrong on {', '.join(circumstances)}.",
            compare.locate(got, target.nearest_to(got), target.tolerance, gap.scale),
        ]
        if compare.is_inexact(got) and math.isfinite(gap.error):
            sentences.append(
                f"The relative L2 error is {gap.error:.2g}; {target.tolerance.error:.2g} is allowed."
            )
        return " ".join(sentences)


class OverflowCheck:
    """A varied trial must leave the results finite, if the task as written, which comes first, does."""

    def __init__(self, task: Plan) -> None:
        self._finite_as_written = self._is_variation = task.is_variation

    def check(self, draw: Draw, finite: bool) -> None:
        if draw.is_as_written and not self._is_variation:
            self._finite_as_written = finite
        elif self._finite_as_written and not finite:
            raise TaskFailed("the reference gives NaN or infinity", draw.trial)


def _refuse_instability(draw: Draw, tolerance: compare.Tolerance, gap: compare.Difference) -> None:
    """An allowance over the limit would pass junk, so a result that needs it is neither right nor wrong."""
    if tolerance.error > MAX_TOLERANCE:
        is_near = compare.Tolerance.of(MAX_TOLERANCE).admits(gap)
        if not draw.is_as_written or (tolerance.admits(gap) and not is_near):
            raise TaskFailed("its own rounding error is too large to tell right from wrong", draw.trial)
