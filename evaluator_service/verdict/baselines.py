"""The times that speedups are measured against: eager PyTorch's, and `torch.compile`'s."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from evaluator_service import metrics
from evaluator_service.cache import DiskCache, content_key
from evaluator_service.plan.trials import Trials, trials_for
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.verdict import blame
from evaluator_service.workers.native_timer import NativeTimer
from evaluator_service.workers.recorders import RecordedTask, broken_task
from evaluator_service.workers.runner_process import Runner
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE
from kernel_env.v1.workers_pb2 import NativeReply, RunnerJob, TaskJob

REFRESH_AFTER_S = 600.0
MAX_BASELINES = 20_000
TIMER_NOISE_MS = 0.002
# A time on the task's own inputs stands for all trials if a verdict's slowest trial is this close to it.
KIND_GAP = 0.015
# A baseline this far from all runs of the reference in a verdict is measured again. Clocks wander by 6%.
STALE_GAP = 0.07
# If those runs are then still this much longer, the GPU was slow just while the candidate ran.
UNSTEADY_GAP = 0.12


@dataclass
class EagerBaseline:
    """What is known of the reference on one GPU."""

    reference_ms: float
    # With milder ones in place of those that the reference can't run.
    trials: Trials
    # Whether the reference is known to get through them all, and to be no slower in any.
    covers_all_trials: bool
    measured_at: float = field(default_factory=time.monotonic)


class Baselines:
    def __init__(self, native: NativeTimer, cache: DiskCache) -> None:
        self._native = native
        self._cache = cache
        self._eager: OrderedDict[tuple[bytes, str], EagerBaseline] = OrderedDict()

    async def eager(self, task: RecordedTask, runner: Runner) -> EagerBaseline:
        """As measured lately on this very GPU, and at first only on the task's own inputs."""
        known = self._eager.get((task.key, runner.gpu.id))
        if known and time.monotonic() - known.measured_at < REFRESH_AFTER_S:
            return known
        reference_ms, _ = await _measure(task, [], runner)
        trials = known.trials if known else trials_for(task.plan)
        return self._keep(task, runner, EagerBaseline(reference_ms, trials, covers_all_trials=False))

    async def on_all_trials(self, task: RecordedTask, runner: Runner) -> EagerBaseline:
        """Measures it again, in each trial that the reference can run."""
        reference_ms, trials = await _measure(task, (await self.eager(task, runner)).trials, runner)
        return self._keep(task, runner, EagerBaseline(reference_ms, trials, covers_all_trials=True))

    async def confirmed_ms(self, task: RecordedTask, runner: Runner, trials_ms: Sequence[float]) -> float:
        """The eager baseline, checked against the reference's times between a candidate's runs.

        A candidate could slow those runs down, so they never lengthen it.
        """
        # The first also allocates memory and loads libraries.
        trials_ms = trials_ms[1:]
        baseline = await self.eager(task, runner)
        known_ms = [baseline.reference_ms]
        is_refuted = not baseline.covers_all_trials and lie_apart([max(trials_ms)], known_ms, KIND_GAP)
        if is_refuted or lie_apart(trials_ms, known_ms, STALE_GAP):
            baseline = await self.on_all_trials(task, runner)
        baseline.covers_all_trials = True
        baseline_ms = baseline.reference_ms
        if _is_beyond(trials_ms, [baseline_ms], UNSTEADY_GAP):
            metrics.RETAKES.labels(runner.gpu.id).inc()
            raise InfrastructureFault(
                f"{runner.gpu.id} can't time now: the reference took {min(trials_ms):.3g} ms, "
                f"and then {baseline_ms:.3g} ms"
            )
        return max(trials_ms) if _is_beyond([baseline_ms], trials_ms, STALE_GAP) else baseline_ms

    async def compiled_ms(self, task: RecordedTask, runner: Runner, measure: bool) -> float | None:
        """Measured once for each task and GPU model. Without `measure`, only what is already known."""
        key = content_key("torch.compile", task.workload_key)
        if cached := self._cache.get("torch.compile", key):
            return NativeReply.FromString(cached).device_ms
        if not measure:
            return None
        reply = await self._native.time(task, runner, BASELINE_COMPILE)
        if reply.HasField("error"):
            raise broken_task(task.task, f"torch.compile failed: {reply.error}")
        self._cache.put(key, reply.SerializeToString())
        return reply.device_ms

    def _keep(self, task: RecordedTask, runner: Runner, baseline: EagerBaseline) -> EagerBaseline:
        self._eager[key := (task.key, runner.gpu.id)] = baseline
        self._eager.move_to_end(key)
        if len(self._eager) > MAX_BASELINES:
            self._eager.popitem(last=False)
        return baseline


def lie_apart(some_ms: Sequence[float], other_ms: Sequence[float], gap: float) -> bool:
    """Whether all times of one list are longer than all of the other, by more than this share."""
    return _is_beyond(some_ms, other_ms, gap) or _is_beyond(other_ms, some_ms, gap)


def _is_beyond(slow_ms: Sequence[float], quick_ms: Sequence[float], gap: float) -> bool:
    return min(slow_ms) - TIMER_NOISE_MS > (1 + gap) * max(quick_ms)


async def _measure(task: RecordedTask, trials: Trials, runner: Runner) -> tuple[float, Trials]:
    reply, trials = await blame.run_task(
        task, trials, lambda trials: runner.ask(RunnerJob(baseline=TaskJob(task=task.plan, trials=trials)))
    )
    return reply.baseline_ms, trials
