"""Finds, by running a task, why a reward on it would mean nothing."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from evaluator_service.judge import compare
from evaluator_service.judge.allowance import MAX_TOLERANCE, Allowance
from evaluator_service.judge.judge import ATTEMPTS
from evaluator_service.judge.reference import Reference
from evaluator_service.judge.signal import Signal
from evaluator_service.plan import gradients
from evaluator_service.plan import steps as flow
from evaluator_service.plan.effects import effects_of
from evaluator_service.plan.operators import base_name, is_random
from evaluator_service.plan.trials import Trials
from evaluator_service.plan.weights import slots_of
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import UNTOUCHED, Draw, Draws, WeightDraw
from kernel_env.v1 import task_pb2 as pb
from kernel_env.v1.plan_pb2 import Plan

# An output that needs this much is noise, such as the mean of something just centred.
NOISE_TOLERANCE = 2.0
# Inputs must move the output by this many times what its rounding allows, or a wrong kernel could hide.
LEAST_CONTRAST = 50
# The same for every evaluator, so that they agree on which tasks a seed can pick.
AUDIT_SEED = 0
LEAST_FLOAT16 = 2.0**-24


def reference_with_effects(task: Plan, device: Device) -> Reference:
    return Reference(task, device, [effect.reference for effect in effects_of(task, with_statistics=False)])


def findings(reference: Reference, trials: Trials) -> list[pb.Finding]:
    draws = Draws(AUDIT_SEED)
    own = _Sample(reference, draws.of_trial())
    found = [*own.randomness(), *own.instability()]
    blindness = own.blindness(trials)
    # The judge also tries other weights: the task's own again, and varied ones, which keep a deep net awake.
    others = [draws.of_trial(attempt=attempt) for attempt in range(1, ATTEMPTS)]
    if blindness and blindness.flaw == pb.FLAW_INPUT_BLIND:
        others += [draws.of_trial(index, spec) for index, spec in enumerate(trials)]
    for weights, trial in {other.weights: other.trial for other in others}.items():
        if blindness and reference.has_weights and weights != own.draw.weights:
            other = _Sample(reference, replace(own.draw, weights=weights, trial=trial))
            blindness = blindness if any(other.instability()) else other.blindness(trials)
    found += filter(None, [blindness])
    if any(slot.needs_randomising for slot in slots_of(reference.task)):
        # With its own ones and zeros a task may say nothing at all, and then it is no task worth learning.
        untouched = _Sample(
            reference, replace(own.draw, weights=WeightDraw(UNTOUCHED, own.draw.weights.seed))
        )
        blindness = untouched.blindness(trials)
        found += [blindness] if blindness and blindness.flaw == pb.FLAW_CONSTANT_OUTPUT else []
        found += [each for each in untouched.instability() if each.flaw == pb.FLAW_INPUT_BLIND]
    return sorted({finding.flaw: finding for finding in found}.values(), key=lambda finding: finding.flaw)


class _Sample:
    """The reference's results on the task's own inputs, with what its own rounding makes the judge allow."""

    def __init__(self, reference: Reference, draw: Draw) -> None:
        self.draw = draw
        self._reference = reference
        quick = reference.results(draw)
        self._targets = Allowance(reference).calibrated(draw, quick, [Signal()] * len(quick))

    def randomness(self) -> Iterator[pb.Finding]:
        reference = self._reference
        drawing = [base_name(op) for op in flow.operators_in(reference.task.steady.steps) if is_random(op)]
        # The same inputs, and another seed for whatever forward draws.
        again = reference.results(self.draw.twin(), tf32=False, inputs=reference.inputs(self.draw))
        if drawing or self._contrast(again)[0] > 1:
            cause = f"forward calls torch.{drawing[0]}" if drawing else "two runs on the same inputs differ"
            yield pb.Finding(flaw=pb.FLAW_RANDOM_OUTPUT, detail=cause)

    def instability(self) -> Iterator[pb.Finding]:
        needed = max(target.tolerance.error for target in self._targets)
        own = [compare.difference(target.expected, target.expected) for target in self._targets]
        if needed > NOISE_TOLERANCE:
            yield pb.Finding(
                flaw=pb.FLAW_INPUT_BLIND, detail="the output is little but its own rounding error"
            )
        if needed > MAX_TOLERANCE:
            yield pb.Finding(
                flaw=pb.FLAW_UNSTABLE, detail=f"its own rounding needs a tolerance of {needed:.2g}"
            )
        elif not any(each.scale or each.expected_is_finite for each in own):
            yield pb.Finding(flaw=pb.FLAW_UNSTABLE, detail="its output is NaN or infinite")
        returned = gradients.forward_count(self._reference.task)
        in_float16 = {view.dtype for view in self._reference.task.steady.outputs[returned:]} == {"float16"}
        if in_float16 and max(each.scale for each in own[returned:]) < LEAST_FLOAT16:
            yield pb.Finding(flaw=pb.FLAW_UNSTABLE, detail="its gradients are too small for float16")

    def blindness(self, trials: Trials) -> pb.Finding | None:
        largest = 0.0
        for index, spec in enumerate(trials):
            other = replace(Draws(AUDIT_SEED + 1).of_trial(index, spec), weights=self.draw.weights)
            contrast, change = self._contrast(self._reference.results(other, tf32=False))
            if contrast > LEAST_CONTRAST or (contrast > 1 and change > 0.5):
                return None
            largest = max(largest, change)
        if largest == 0:
            return pb.Finding(
                flaw=pb.FLAW_CONSTANT_OUTPUT, detail="every kind of input gives the same output"
            )
        detail = f"inputs move the output by {largest:.2g} at most, which is too near its rounding"
        return pb.Finding(flaw=pb.FLAW_INPUT_BLIND, detail=detail)

    def _contrast(self, results: list[torch.Tensor]) -> tuple[float, float]:
        """How far the results are from these: in tolerances, and relative to the whole."""
        errors = [target.gap(result).error for target, result in zip(self._targets, results, strict=True)]
        tolerances = [max(target.tolerance.error, 1e-30) for target in self._targets]
        return max(error / tolerance for error, tolerance in zip(errors, tolerances, strict=True)), max(
            errors
        )
