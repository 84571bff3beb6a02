"""What the evaluator learns about a task by running it: its baseline times and its audit."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from grpc import StatusCode

from evaluator_service import metrics
from evaluator_service.cache import DiskCache, content_key
from evaluator_service.plan import traits
from evaluator_service.plan.traits import Kinds
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.workers.native_timer import NativeTimer
from evaluator_service.workers.recorders import RecordedTask, broken_task
from evaluator_service.workers.runner_pool import RunnerPool
from evaluator_service.workers.runner_process import Runner, RunnerDied
from kernel_env.errors import StatusError
from kernel_env.server.shared_work import SharedWork
from kernel_env.v1.task_pb2 import FLAW_BASELINE_OFF, KernelTask, TaskAudit
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE, BASELINE_EAGER, INPUT_KIND_TASK, Timings
from kernel_env.v1.workers_pb2 import NativeReply, RunnerJob, RunnerReply, TaskJob

REFRESH_AFTER_S = 600.0
MAX_BASELINES = 20_000
# Waits before a disturbed job is run again.
RETAKE_WAITS_S = (0, 0.1, 0.3, 1, 2, 4)
# A replay this far from native PyTorch is measured again, and is a flaw if it stays there.
MAX_NATIVE_GAP = 0.03
FLAWED_NATIVE_GAP = 0.05
NATIVE_ATTEMPTS = 3
TIMER_NOISE_MS = 0.002
# A time on the task's own inputs stands for all kinds if a verdict's slowest kind is this close to it.
KIND_GAP = 0.015
# A baseline this far from all runs of the reference in a verdict is measured again. Clocks wander by 6%.
STALE_GAP = 0.07
# If those runs are then still this much longer, the GPU was slow just while the candidate ran.
UNSTEADY_GAP = 0.12


@dataclass
class Baseline:
    reference_ms: float
    # One for each trial, without those that the reference can't take.
    kinds: Kinds
    # Whether the reference is known to take them all, and to be no slower on any.
    covers_all_kinds: bool
    measured_at: float = field(default_factory=time.monotonic)


async def ask_undisturbed(runner: Runner, job: RunnerJob) -> RunnerReply:
    for wait_s in RETAKE_WAITS_S:
        await asyncio.sleep(wait_s)
        reply = await runner.ask(job)
        if not reply.HasField("disturbed"):
            return reply
        metrics.RETAKES.labels(runner.gpu.id).inc()
    raise InfrastructureFault(f"{runner.gpu.id} can't time now: {reply.disturbed}")


class Baselines:
    def __init__(
        self, pool: RunnerPool, native: NativeTimer, cache: DiskCache, trusts: Callable[[KernelTask], bool]
    ) -> None:
        self._pool = pool
        self._native = native
        self._cache = cache
        self._trusts = trusts
        self._eager: OrderedDict[tuple[bytes, str], Baseline] = OrderedDict()
        self._auditing: SharedWork[TaskAudit] = SharedWork()

    async def eager(self, task: RecordedTask, runner: Runner) -> Baseline:
        """As measured lately on this very GPU, and at first only on the task's own inputs."""
        known = self._eager.get((task.key, runner.gpu.id))
        if known and time.monotonic() - known.measured_at < REFRESH_AFTER_S:
            return known
        reply, _ = await _run_alone(task, [], runner, lambda job: RunnerJob(baseline=job))
        kinds = known.kinds if known else traits.input_kinds(task.plan)
        return self._keep(task, runner, Baseline(reply.baseline_ms, kinds, covers_all_kinds=False))

    async def on_all_kinds(self, task: RecordedTask, runner: Runner, kinds: Kinds) -> Baseline:
        """Measures it again, on each of the kinds of input that the reference can take."""
        reply, kinds = await _run_alone(task, kinds, runner, lambda job: RunnerJob(baseline=job))
        return self._keep(task, runner, Baseline(reply.baseline_ms, kinds, covers_all_kinds=True))

    def _keep(self, task: RecordedTask, runner: Runner, baseline: Baseline) -> Baseline:
        self._eager[key := (task.key, runner.gpu.id)] = baseline
        self._eager.move_to_end(key)
        if len(self._eager) > MAX_BASELINES:
            self._eager.popitem(last=False)
        return baseline

    async def confirmed_ms(self, task: RecordedTask, runner: Runner, trials_ms: Sequence[float]) -> float:
        """The eager baseline, checked against the reference's times between a candidate's runs.

        A candidate could slow those runs down, so they never lengthen it.
        """
        # The first also allocates memory and loads libraries.
        trials_ms = trials_ms[1:]
        baseline = await self.eager(task, runner)
        known_ms = [baseline.reference_ms]
        is_refuted = not baseline.covers_all_kinds and _lie_apart([max(trials_ms)], known_ms, KIND_GAP)
        if is_refuted or _lie_apart(trials_ms, known_ms, STALE_GAP):
            baseline = await self.on_all_kinds(task, runner, baseline.kinds)
        baseline.covers_all_kinds = True
        baseline_ms = baseline.reference_ms
        if _is_beyond(trials_ms, [baseline_ms], UNSTEADY_GAP):
            metrics.RETAKES.labels(runner.gpu.id).inc()
            raise InfrastructureFault(
                f"{runner.gpu.id} can't time now: the reference took {min(trials_ms):.3g} ms, "
                f"and then {baseline_ms:.3g} ms"
            )
        return max(trials_ms) if _is_beyond([baseline_ms], trials_ms, STALE_GAP) else baseline_ms

    def check_compilable(self, task: RecordedTask) -> None:
        if self._pool.on_gpu and not self._trusts(task.task):
            raise StatusError(
                StatusCode.FAILED_PRECONDITION,
                "the torch.compile baseline runs the task's own Python on the GPU, so it is only for tasks "
                f"that the evaluator loaded; start it with --tasks that has {task.task.id[:200]}",
            )

    async def compiled_ms(self, task: RecordedTask, runner: Runner, measure: bool) -> float | None:
        """Measured once for each task and GPU model. Without `measure`, only what is already known."""
        key = content_key("torch.compile", task.key)
        if cached := self._cache.get("torch.compile", key):
            return NativeReply.FromString(cached).device_ms
        if not measure:
            return None
        reply = await self._native.time(task.task, runner, BASELINE_COMPILE)
        if reply.HasField("error"):
            raise broken_task(task.task, f"torch.compile failed: {reply.error}")
        self._cache.put(key, reply.SerializeToString())
        return reply.device_ms

    async def audit(self, task: RecordedTask, skip_native_timing: bool = False) -> TaskAudit:
        """A cached audit with native timing is the fuller one, so it is given even to those who skip that."""
        may_time = self._pool.on_gpu and self._trusts(task.task)
        for natively in dict.fromkeys([may_time, may_time and not skip_native_timing]):
            key = content_key("audit", task.key, str(natively))
            if (cached := self._cache.get("audit", key)) is not None:
                return TaskAudit.FromString(cached)

        async def run() -> TaskAudit:
            async with self._pool.turn(Timings()) as runner:
                audit = await self._audit(task, runner, natively)
            self._cache.put(key, audit.SerializeToString())
            return audit

        return await self._auditing.result(key, run)

    async def _audit(self, task: RecordedTask, runner: Runner, natively: bool) -> TaskAudit:
        kinds = traits.input_kinds(task.plan)
        replayed_ms, native_ms = [], []
        for _ in range(NATIVE_ATTEMPTS):
            reply, kinds = await _run_alone(task, kinds, runner, lambda job: RunnerJob(audit=job))
            audit = reply.audit
            if not natively:
                return audit
            native = await self._native.time(task.task, runner, BASELINE_EAGER)
            if native.HasField("error"):
                audit.findings.add(
                    flaw=FLAW_BASELINE_OFF, detail=f"PyTorch itself can't run it: {native.error}"
                )
                return audit
            audit.native_ms = native.device_ms
            replayed_ms.append(audit.reference_ms)
            native_ms.append(native.device_ms)
            if not _lie_apart(replayed_ms[-1:], native_ms[-1:], MAX_NATIVE_GAP):
                break
        if is_off(replayed_ms, native_ms):
            detail = f"the replay takes {audit.reference_ms:.3g} ms, and PyTorch {audit.native_ms:.3g} ms"
            audit.findings.add(flaw=FLAW_BASELINE_OFF, detail=detail)
        return audit


def is_off(replayed_ms: list[float], native_ms: list[float]) -> bool:
    """Times that don't repeat say more about the GPU than about the task, and a flaw is kept for good."""
    repeat = not any(_lie_apart([max(ms)], [min(ms)], MAX_NATIVE_GAP) for ms in (replayed_ms, native_ms))
    return repeat and _lie_apart(replayed_ms, native_ms, FLAWED_NATIVE_GAP)


def _lie_apart(some_ms: Sequence[float], other_ms: Sequence[float], gap: float) -> bool:
    return _is_beyond(some_ms, other_ms, gap) or _is_beyond(other_ms, some_ms, gap)


def _is_beyond(slow_ms: Sequence[float], quick_ms: Sequence[float], gap: float) -> bool:
    return min(slow_ms) - TIMER_NOISE_MS > (1 + gap) * max(quick_ms)


async def _run_alone(
    task: RecordedTask, kinds: Kinds, runner: Runner, as_job: Callable[[TaskJob], RunnerJob]
) -> tuple[RunnerReply, Kinds]:
    """Drops each kind of input that the reference fails on, until it gets through."""
    has_crashed = False
    while True:
        try:
            reply = await ask_undisturbed(runner, as_job(TaskJob(task=task.plan, kinds=kinds)))
        except RunnerDied as death:
            # The second runner was new, and had passed its self-test.
            if has_crashed:
                raise broken_task(task.task, f"running it crashed two runners ({death})") from None
            has_crashed = True
            continue
        if not reply.HasField("task_fault"):
            return reply, kinds
        if reply.task_fault.kind == INPUT_KIND_TASK:
            raise broken_task(task.task, reply.task_fault.message)
        kinds = traits.without(kinds, reply.task_fault.kind)
