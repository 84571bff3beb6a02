"""A runner's jobs on a task alone: its baseline time, and its audit."""

import secrets
from collections.abc import Iterator, Sequence

import torch

from evaluator_service.judge.compare import difference
from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import base_name, is_random
from evaluator_service.plan.weights import slots_of
from evaluator_service.replay.device import Device, peak_bandwidth
from evaluator_service.replay.reference import MAX_TOLERANCE, Reference
from evaluator_service.runner.gpu import health
from evaluator_service.runner.timing.sampling import Draw, Draws, Kind, slowest_kind_ms, typical_ms
from kernel_env.v1 import task_pb2 as pb
from kernel_env.v1.workers_pb2 import TaskJob

# About five times what an empty kernel reads.
MIN_REFERENCE_MS = 0.015
# The most of the baseline's traffic that may be copies which PyTorch itself would not make.
MAX_RELAID_SHARE = 0.05
# An output that needs this much is noise, such as the mean of something just centred.
NOISE_TOLERANCE = 2.0
# The same for every evaluator, so that they agree on which tasks a seed can pick.
AUDIT_SEED = 0
# Wall-clock time for repeats on the task's own inputs.
QUICK_BUDGET_S = 0.006


def baseline_ms(job: TaskJob, device: Device) -> float:
    """Raises `TaskFailed` for a kind of input on which the reference faults or overflows."""
    draws = Draws(secrets.randbits(62))
    reference = Reference(job.task, device, draws.weights_seed)
    reference.build()
    with device.series_of_runs():
        if job.kinds:
            return _on_each_kind_ms(job.kinds, reference, draws, device)
        # Few runs will do, since no speedup rests on them until a verdict's own runs agree.
        draw = draws.extra()
        inputs = None if reference.module.writes_inputs else reference.inputs(draw)
        return typical_ms(lambda: reference.timed(draw, inputs)[1], least=1, budget_s=QUICK_BUDGET_S)


def _on_each_kind_ms(kinds: Sequence[Kind], reference: Reference, draws: Draws, device: Device) -> float:
    def run(draw: Draw, checked: bool) -> tuple[float, float]:
        outputs, device_ms, wall_s = reference.timed(draw)
        if checked:
            reference.refuse_overflow(draw, map(difference, outputs, outputs))
        # Nothing is timed on the CPU, so one run of each kind is enough.
        return device_ms, wall_s if device.is_gpu else 1.0

    run(draws.extra(), checked=False)
    device_ms = slowest_kind_ms(kinds, draws, run, device)
    health.require_quiet(device)
    return device_ms


def audit(job: TaskJob, device: Device) -> pb.TaskAudit:
    draws = Draws(AUDIT_SEED)
    reference = Reference(job.task, device, draws.weights_seed)
    found = {finding.flaw: finding for finding in _flaws(job, reference, draws)}
    if any(slot.needs_randomising for slot in slots_of(job.task)):
        # With its own ones and zeros a task may say nothing, and then random weights add too little.
        reference.module.release()
        as_written = Reference(job.task, device, draws.weights_seed, randomise=False)
        found |= {f.flaw: f for f in _flaws(job, as_written, draws) if f.flaw != pb.FLAW_UNSTABLE}
        as_written.module.release()
        reference.build()
    result = pb.TaskAudit(findings=found.values())
    if device.is_gpu:
        result.reference_ms = typical_ms(lambda: reference.timed(draws.extra())[1])
        health.require_quiet(device)
        result.findings.extend(_timing_flaws(reference, result.reference_ms, draws))
    return result


def _flaws(job: TaskJob, reference: Reference, draws: Draws) -> Iterator[pb.Finding]:
    reference.build()
    draw = draws.extra()
    expected, tolerances = reference.calibrate(
        draw, reference.outputs(draw, reference.inputs(draw), tf32=True)
    )

    def errors(outputs: list[torch.Tensor]) -> list[float]:
        return [difference(got, want).error for got, want in zip(outputs, expected, strict=True)]

    def stand_out(found: list[float]) -> bool:
        return any(error > tolerance.error for error, tolerance in zip(found, tolerances, strict=True))

    drawing = [base_name(op) for op in flow.operators_in(job.task.steady.steps) if is_random(op)]
    # The same inputs, and another seed for whatever forward draws.
    if drawing or stand_out(errors(reference.outputs(draws.extra(), reference.inputs(draw), tf32=False))):
        cause = f"forward calls torch.{drawing[0]}" if drawing else "two runs on the same inputs differ"
        yield pb.Finding(flaw=pb.FLAW_RANDOM_OUTPUT, detail=cause)

    largest = 0.0
    for kind in job.kinds:
        other = draws.extra(kind)
        found = errors(reference.outputs(other, reference.inputs(other), tf32=False))
        largest = max(largest, *found)
        if stand_out(found):
            break
    else:
        if largest == 0:
            yield pb.Finding(flaw=pb.FLAW_CONSTANT_OUTPUT, detail="every kind of input gives the same output")
        else:
            detail = f"inputs move the output by {largest:.2g} at most, which is within its rounding"
            yield pb.Finding(flaw=pb.FLAW_INPUT_BLIND, detail=detail)

    needed = max(tolerance.error for tolerance in tolerances)
    if needed > NOISE_TOLERANCE:
        yield pb.Finding(flaw=pb.FLAW_INPUT_BLIND, detail="the output is little but its own rounding error")
    if needed > MAX_TOLERANCE:
        yield pb.Finding(flaw=pb.FLAW_UNSTABLE, detail=f"its own rounding needs a tolerance of {needed:.2g}")
    elif not any(own.scale or own.expected_is_finite for own in map(difference, expected, expected)):
        yield pb.Finding(flaw=pb.FLAW_UNSTABLE, detail="its output is NaN or infinite")


def _timing_flaws(reference: Reference, reference_ms: float, draws: Draws) -> Iterator[pb.Finding]:
    if reference_ms < MIN_REFERENCE_MS:
        yield pb.Finding(flaw=pb.FLAW_TOO_SHORT, detail=f"the reference takes {1000 * reference_ms:.1f} µs")
    memory = reference.module.memory
    if memory.relaid_bytes:
        memory.relaid_bytes = 0
        reference.timed(draws.extra())
        copies_ms = 1000 * 2 * memory.relaid_bytes / peak_bandwidth(memory.device)
        if copies_ms > MAX_RELAID_SHARE * reference_ms:
            detail = f"{copies_ms:.3g} of {reference_ms:.3g} ms go on copies that PyTorch would not make"
            yield pb.Finding(flaw=pb.FLAW_BASELINE_OFF, detail=detail)
