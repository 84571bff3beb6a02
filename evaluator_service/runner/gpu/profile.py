"""Splits a candidate's time over its kernels and operators."""

import math
from collections.abc import Sequence

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import base_name
from evaluator_service.runner.gpu.tuning import GpuLauncher
from kernel_env.v1.plan_pb2 import PlanStep
from kernel_env.v1.verdict_pb2 import StepProfile
from kernel_env.v1.workers_pb2 import JudgeJob


def of(job: JudgeJob, launcher: GpuLauncher, step_ms: Sequence[float], total_ms: float) -> list[StepProfile]:
    """The longest first. Timing steps apart adds gaps, so their times are scaled to the total."""
    timed = zip(job.candidate.steady.steps, step_ms, strict=True)
    working = [(step, ms) for step, ms in timed if not step.HasField("allocate")]
    scale = total_ms / max(sum(ms for _, ms in working), 1e-9)
    entries: dict[tuple[str, str], StepProfile] = {}
    # Calls of one kernel may differ, and the longest describes them all.
    for step, ms in sorted(working, key=lambda pair: -pair[1]):
        fresh = _describe(job, launcher, step)
        entry = entries.setdefault((fresh.name, fresh.config), fresh)
        entry.calls += 1
        entry.device_ms += scale * ms
    return sorted(entries.values(), key=lambda entry: -entry.device_ms)


def _describe(job: JudgeJob, launcher: GpuLauncher, step: PlanStep) -> StepProfile:
    if step.HasField("operator"):
        return StepProfile(name=f"torch.{base_name(step.operator)}")
    if step.HasField("address_table"):
        return StepProfile(name="copying a table of pointers")
    option = launcher.option_of(step)
    launches = list(flow.launches_in(option.steps))
    if not launches:
        return StepProfile(name="autotune hook")
    compiled = job.kernels[launches[-1].kernel]
    return StepProfile(
        name=compiled.name[:200],
        triton=True,
        registers=compiled.registers,
        spill_bytes=compiled.spill_bytes,
        shared_bytes=compiled.shared_bytes,
        config=option.config,
        warps=compiled.num_warps,
        blocks=min(math.prod(launches[-1].grid) * compiled.num_ctas, 2**64 - 1),
    )
