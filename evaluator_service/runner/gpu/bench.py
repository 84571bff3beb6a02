"""The runner of a GPU."""

import contextlib
import secrets
from collections.abc import Iterator

import torch

from evaluator_service.judge import audit, compare, kernelbench
from evaluator_service.judge.candidate import Candidate
from evaluator_service.judge.idleness import IdlenessCheck
from evaluator_service.judge.judge import Judge, OverflowCheck
from evaluator_service.judge.reference import Reference
from evaluator_service.plan import traits
from evaluator_service.rejection import Rejected
from evaluator_service.replay.draws import Draw, Draws
from evaluator_service.replay.watchdog import Watchdog
from evaluator_service.runner.gpu import bounds, health, profile
from evaluator_service.runner.gpu.device import GpuDevice
from evaluator_service.runner.gpu.tuning import GpuLauncher
from evaluator_service.runner.survey import peak_bandwidth
from evaluator_service.runner.timing.sampling import Sampler, typical_ms
from kernel_env.v1.task_pb2 import FLAW_BASELINE_OFF, FLAW_TOO_SHORT, Finding, TaskAudit
from kernel_env.v1.verdict_pb2 import STAGE_RUNTIME
from kernel_env.v1.workers_pb2 import JudgeJob, Judgement, Measurement, RunnerJob, TaskJob

# Wall-clock time for repeats on the task's own inputs.
QUICK_BUDGET_S = 0.006
# About five times what an empty kernel reads.
MIN_REFERENCE_MS = 0.015
# The most of the baseline's traffic that may be copies which PyTorch itself would not make.
MAX_RELAID_SHARE = 0.05
# With other processes holding memory, only a plain excess is held against the candidate.
CROWDED_HOG_RATIO = 3


class GpuBench:
    def __init__(self, index: int, watchdog: Watchdog) -> None:
        self.device = GpuDevice(index, watchdog)
        health.warm_up(self.device)

    def prepare(self, job: RunnerJob) -> None:
        self.device.spares.pids, self.device.spares.can_wait = job.starting_spares, job.spares_can_wait
        self.device.keep_room_for_the_driver()

    def is_sound(self) -> bool:
        return health.is_sound(self.device)

    def baseline_ms(self, job: TaskJob) -> float:
        device, draws = self.device, Draws(secrets.randbits(62))
        reference, first = Reference(job.task, device), draws.of_trial()
        with device.spares.paused_for_a_series():
            if not job.trials:
                # Few runs will do, since no speedup rests on them until a verdict's own runs agree.
                inputs = None if reference.module.written_inputs else reference.inputs(first)
                return typical_ms(lambda: reference.timed(first, inputs).device_ms, 1, QUICK_BUDGET_S)
            reference.timed(first)
            sampler, overflow = (
                Sampler(lambda d: reference.timed(d).device_ms, draws, device),
                OverflowCheck(job.task),
            )
            for draw in (draws.of_trial(*trial) for trial in enumerate(job.trials)):
                sampler.before(draw)
                run = reference.timed(draw)
                sampler.note(run.device_ms, run.wall_s)
                overflow.check(draw, all(map(compare.is_finite, run.results)))
                del run
                sampler.after(draw)
            device_ms = sampler.slowest_ms()
            health.require_quiet(device)
        return device_ms

    def audit(self, job: TaskJob) -> TaskAudit:
        reference, draws = audit.reference_with_effects(job.task, self.device), Draws(audit.AUDIT_SEED)
        result = TaskAudit(findings=audit.findings(reference, job.trials))
        result.reference_ms = typical_ms(lambda: reference.timed(draws.like(draws.of_trial())).device_ms)
        health.require_quiet(self.device)
        result.findings.extend(_timing_flaws(reference, result.reference_ms, draws.of_trial()))
        return result

    def judge(self, job: JudgeJob) -> Judgement:
        reference = Reference(job.task, self.device, [effect.reference for effect in job.effects])
        judge, launcher = Judge(job, reference), GpuLauncher(job, self.device)
        try:
            with self._blaming_hogs(job, launcher), contextlib.closing(launcher):
                if job.kernelbench:
                    with self.device.spares.paused_for_a_series():
                        measurement = kernelbench.check_and_time(job, self.device, launcher)
                        health.require_quiet(self.device)
                    return Judgement(measurement=measurement)
                candidate = Candidate(job, reference, self.device, launcher)
                self._rehearse(job, candidate, judge, launcher)
                if job.tune_only:
                    return Judgement(best_configs=launcher.best_configs)
                if job.untimed:
                    draw = Draws(job.seed).of_trial()
                    judge.check(draw, candidate.run(draw, checked=True))
                    return Judgement(trials=judge.trials)
                bounds.check(job, candidate, launcher)
                if job.check_only:
                    for draw in judge.draws():
                        judge.check(draw, candidate.run(draw, checked=True))
                    return Judgement(trials=judge.trials)
                with self.device.spares.paused_for_a_series():
                    measurement = self._run_trials(job, candidate, judge, launcher)
        except Rejected as rejection:
            return Judgement(trials=judge.trials, rejection=rejection.to_proto())
        return Judgement(trials=judge.trials, measurement=measurement)

    def _rehearse(self, job: JudgeJob, candidate: Candidate, judge: Judge, launcher: GpuLauncher) -> None:
        """Tunes, and loads all that the trials need."""
        draws = Draws(job.seed)
        draw = draws.like(draws.of_trial())
        candidate.build(draw)
        if launcher.chosen:
            # Tuning ran kernels more often than the module would, so its state can't be kept.
            candidate.build(draw)
        # A user's first call has the tuning in it, and must be right too.
        tuning_shows = traits.tuning_feeds_on_itself(job.candidate, job.kernels) and not job.tune_only
        rehearsal = candidate.rehearse(draw, checked=tuning_shows)
        if tuning_shows:
            judge.check(draw, rehearsal)
            judge.reference_ms.clear()

    def _run_trials(
        self, job: JudgeJob, candidate: Candidate, judge: Judge, launcher: GpuLauncher
    ) -> Measurement:
        draws = Draws(job.seed + 1)
        sampler = Sampler(lambda draw: candidate.run(draw, checked=False).device_ms, draws, self.device)
        idleness = IdlenessCheck(candidate, judge, job.launches_may_be_idle)
        for draw in judge.draws():
            sampler.before(draw)
            run = candidate.run(draw, checked=True)
            sampler.note(run.device_ms, run.wall_s)
            judge.check(draw, run)
            idleness.after(draw, run)
            del run
            sampler.after(draw)
        idleness.conclude()
        candidate_ms = sampler.slowest_ms()
        health.require_quiet(self.device)
        steps = profile.of(job, launcher, candidate.step_times(draws), candidate_ms)
        return Measurement(candidate_ms=candidate_ms, profile=steps, reference_ms=judge.reference_ms)

    @contextlib.contextmanager
    def _blaming_hogs(self, job: JudgeJob, launcher: GpuLauncher) -> Iterator[None]:
        """Whichever side runs out of memory, the candidate is to blame if it allocates more than the task."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            wanted, needed = (
                sum(buffer.size_bytes for buffer in p.buffers) for p in (job.candidate, job.task)
            )
            peaks = [traits.peak_bytes(plan, plan.steady) for plan in (job.candidate, job.task)]
            excess = max(wanted / max(needed, 1), peaks[0] / max(peaks[1], 1))
            is_crowded = self.device.is_crowded()
            if not (excess > CROWDED_HOG_RATIO if is_crowded else excess > 1 or launcher.spills_much):
                raise
            raise Rejected(
                STAGE_RUNTIME, "Out of GPU memory: it allocates more than the task does."
            ) from error


def _timing_flaws(reference: Reference, reference_ms: float, draw: Draw) -> Iterator[Finding]:
    if reference_ms < MIN_REFERENCE_MS:
        yield Finding(flaw=FLAW_TOO_SHORT, detail=f"the reference takes {1000 * reference_ms:.1f} µs")
    memory = reference.module.memory
    if memory.relaid_bytes:
        memory.relaid_bytes = 0
        reference.timed(draw)
        copies_ms = 1000 * 2 * memory.relaid_bytes / peak_bandwidth(memory.device)
        if copies_ms > MAX_RELAID_SHARE * reference_ms:
            detail = f"{copies_ms:.3g} of {reference_ms:.3g} ms go on copies that PyTorch would not make"
            yield Finding(flaw=FLAW_BASELINE_OFF, detail=detail)
