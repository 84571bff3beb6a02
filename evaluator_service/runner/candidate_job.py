"""A runner's jobs on a candidate: on the GPU, or from the interpreter's outputs."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from evaluator_service.judge.trials import Judge
from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.operators import base_name
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.candidate import Candidate, Run
from evaluator_service.replay.device import Device
from evaluator_service.replay.reference import Reference
from evaluator_service.runner.gpu import health
from evaluator_service.runner.gpu.tuning import GpuLauncher
from evaluator_service.runner.timing.sampling import Draw, Draws, slowest_kind_ms
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import PlanStep
from kernel_env.v1.workers_pb2 import JudgeJob, RunnerReply

# With other processes holding memory, only a plain excess is held against the candidate.
CROWDED_HOG_RATIO = 3


def evaluate(job: JudgeJob, device: Device, reply: RunnerReply) -> None:
    """Fills in the verdict as it goes, so that one that ends in `Rejected` still has its trials."""
    verdict, draws = reply.verdict, Draws(job.seed)
    reference = Reference(job.task, device, draws.weights_seed)
    if not device.is_gpu:
        with _judging(reference, lambda draw, checked: _interpreted(job, draw), verdict) as judge:
            for index, kind in enumerate(job.kinds):
                judge.run(draws.of_trial(index, kind), checked=True)
        verdict.stage = pb.STAGE_CHECKED
        return

    launcher = GpuLauncher(job, device)
    with _blaming_hogs(job, device, launcher), contextlib.closing(launcher):
        candidate = Candidate(job, reference, device, launcher)
        candidate.build()
        if launcher.chosen:
            # Tuning ran kernels more often than the module would, so its state can't be kept.
            candidate.build()
        draw = draws.extra()
        # A user's first call has the tuning in it, and must be right too.
        tuning_shows = traits.tuning_feeds_on_itself(job.candidate, job.kernels)
        rehearsal = candidate.rehearse(draw, checked=tuning_shows)
        candidate.check_bounds(launcher.chosen)
        with device.series_of_runs(), _judging(reference, candidate.run, verdict) as judge:
            if tuning_shows:
                judge.check(draw, rehearsal)
                judge.start_over()
            del rehearsal
            verdict.candidate_ms = slowest_kind_ms(job.kinds, draws, judge.run, device)
            reply.reference_ms.extend(judge.reference_ms)
            health.require_quiet(device)
            _profile(job, launcher, lambda: candidate.step_times(draws.extra()), verdict)
    verdict.stage = pb.STAGE_TIMED


@contextlib.contextmanager
def _judging(reference: Reference, run: Callable[[Draw, bool], Run], verdict: pb.Verdict) -> Iterator[Judge]:
    judge = Judge(reference, run)
    try:
        yield judge
    finally:
        verdict.trials.extend(judge.trials)


@contextlib.contextmanager
def _blaming_hogs(job: JudgeJob, device: Device, launcher: GpuLauncher) -> Iterator[None]:
    """Whichever side runs out of memory, it is the candidate's doing if it allocates more than the task."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        wanted, needed = (sum(buffer.size_bytes for buffer in p.buffers) for p in (job.candidate, job.task))
        peaks = [traits.peak_bytes(plan, plan.steady) for plan in (job.candidate, job.task)]
        excess = max(wanted / max(needed, 1), peaks[0] / max(peaks[1], 1))
        is_hog = excess > CROWDED_HOG_RATIO if device.is_crowded() else excess > 1 or launcher.spills_much
        if not is_hog:
            raise
        raise Rejected(
            pb.STAGE_RUNTIME, "Out of GPU memory: it allocates more than the task does."
        ) from error


def _interpreted(job: JudgeJob, draw: Draw) -> Run:
    views, raw = job.task.steady.outputs, job.runs.outputs[draw.seed].tensors
    if [len(data) for data in raw] != [flow.view_bytes(view) for view in views]:
        raise Rejected(pb.STAGE_RUNTIME, "The interpreter's outputs are missing or have the wrong size.")
    pairs = zip(raw, views, strict=True)
    return Run(
        [
            tensors.from_bytes(data).view(getattr(torch, v.dtype)).view(*v.shape, 1)[..., 0]
            for data, v in pairs
        ]
    )


def _profile(
    job: JudgeJob, launcher: GpuLauncher, step_times: Callable[[], list[float]], verdict: pb.Verdict
) -> None:
    """Splits the verdict's time over kernels and operators. Timing steps apart adds gaps, so it is scaled."""
    steps = job.candidate.steady.steps
    working = [position for position, step in enumerate(steps) if not step.HasField("allocate")]
    times = step_times() if len(working) > 1 else [1.0] * len(steps)
    scale = verdict.candidate_ms / max(sum(times[position] for position in working), 1e-9)
    entries: dict[tuple[str, str], pb.StepProfile] = {}
    for position in working:
        fresh = _describe(job, launcher, steps[position])
        entry = entries.setdefault((fresh.name, fresh.config), fresh)
        entry.calls += 1
        entry.device_ms += scale * times[position]
    verdict.profile.extend(sorted(entries.values(), key=lambda entry: -entry.device_ms))


def _describe(job: JudgeJob, launcher: GpuLauncher, step: PlanStep) -> pb.StepProfile:
    if step.HasField("operator"):
        return pb.StepProfile(name=f"torch.{base_name(step.operator)}")
    config, steps = "", [step]
    if step.HasField("choice"):
        option = step.choice.options[launcher.chosen[step.choice.group]]
        config, steps = option.config, list(option.steps)
    launches = list(flow.launches_in(steps))
    if not launches:
        return pb.StepProfile(name="autotune hook")
    compiled, loaded = job.kernels[launches[-1].kernel], launcher.kernel(launches[-1].kernel)
    return pb.StepProfile(
        name=compiled.name[:200],
        triton=True,
        registers=loaded.registers,
        spill_bytes=loaded.spill_bytes,
        shared_bytes=compiled.shared_bytes,
        config=config,
    )
