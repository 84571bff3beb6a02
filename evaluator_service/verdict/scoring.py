"""Turns what was found out about a candidate into its verdict. These are pure functions."""

from dataclasses import dataclass

from evaluator_service.plan import outputs, traits
from evaluator_service.rejection import Rejected
from evaluator_service.verdict import feedback
from evaluator_service.verdict.entry import Entry
from evaluator_service.verdict.floor import floor_of
from evaluator_service.verdict.occupancy import occupancy_of
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.workers_pb2 import Judgement, Measurement
from kernel_env.verdicts import SUSPICIOUS_SPEEDUP, make_verdict

# What Triton's autotuner keeps the GPU busy for, whatever the kernel: 25 ms of warm-up and 100 ms of runs.
TUNING_MS_PER_CONFIG = 125.0


@dataclass(frozen=True)
class BaselineTimes:
    """What a speedup can be measured against."""

    eager_ms: float
    # None until some request has asked for it.
    compiled_ms: float | None
    against_compile: bool


def rejected(rejection: Rejected, source: str) -> pb.Verdict:
    return make_verdict(rejection.stage, feedback.for_rejection(rejection, source))


def compiled(entry: Entry) -> pb.Verdict:
    verdict = make_verdict(pb.STAGE_COMPILED, "It compiles and keeps to the policy. It was not run.")
    verdict.narrow_floats.extend(entry.narrow_types)
    return verdict


def judged(entry: Entry, judgement: Judgement, gpu: Gpu, baselines: BaselineTimes | None) -> pb.Verdict:
    """`baselines` must be there if the judgement has a measurement."""
    verdict = pb.Verdict(trials=judgement.trials, gpu_id=gpu.id, narrow_floats=entry.narrow_types)
    copied = feedback.COPIED * bool(outputs.needing_copies(entry.plan, entry.submission.task.plan))
    if judgement.HasField("rejection"):
        verdict.MergeFrom(rejected(Rejected.from_proto(judgement.rejection), entry.submission.source))
    elif baselines is None:
        verdict.MergeFrom(make_verdict(pb.STAGE_CHECKED, feedback.for_checked(verdict) + copied))
    else:
        verdict.MergeFrom(_figures(entry, judgement.measurement, gpu, baselines))
        message = feedback.for_timed(verdict, baselines.against_compile) + copied
        verdict.MergeFrom(make_verdict(pb.STAGE_TIMED, message))
    return verdict


def _figures(entry: Entry, measured: Measurement, gpu: Gpu, baselines: BaselineTimes) -> pb.Verdict:
    profile, candidate_ms = list(measured.profile), measured.candidate_ms
    if configs := traits.retuned_configs(entry.plan):
        tuning_ms = TUNING_MS_PER_CONFIG * configs
        profile.append(pb.StepProfile(name=feedback.RETUNING, calls=configs, device_ms=tuning_ms))
        candidate_ms += tuning_ms
    baseline_ms = baselines.compiled_ms if baselines.against_compile else baselines.eager_ms
    assert baseline_ms is not None
    verdict = pb.Verdict(
        speedup=baseline_ms / candidate_ms,
        candidate_ms=candidate_ms,
        reference_ms=baselines.eager_ms,
        compiled_reference_ms=baselines.compiled_ms,
        triton_share=sum(step.device_ms for step in profile if step.triton) / candidate_ms,
        profile=sorted(profile, key=lambda step: -step.device_ms),
    )
    for step in verdict.profile:
        step.MergeFrom(pb.StepProfile(occupancy=occupancy_of(step, gpu)))
    if floor := floor_of(entry.submission.task.plan.work, gpu):
        verdict.bandwidth_floor_ms, verdict.floor_ms, verdict.bound = (
            floor.memory_ms,
            floor.floor_ms,
            floor.bound,
        )
        # A shortcut in the algebra can beat the floor.
        verdict.floor_share = min(1.0, floor.floor_ms / candidate_ms)
    verdict.suspicious = candidate_ms < verdict.bandwidth_floor_ms or verdict.speedup > SUSPICIOUS_SPEEDUP
    return verdict
