"""Audits each task once, and holds its replay against PyTorch's own time."""

from evaluator_service.cache import DiskCache, content_key
from evaluator_service.plan.trials import trials_for
from evaluator_service.verdict import blame
from evaluator_service.verdict.baselines import lie_apart
from evaluator_service.workers.native_timer import NativeTimer
from evaluator_service.workers.recorders import RecordedTask
from evaluator_service.workers.runner_pool import RunnerPool
from evaluator_service.workers.runner_process import Runner
from kernel_env.server.shared_work import SharedWork
from kernel_env.v1.task_pb2 import FLAW_BASELINE_OFF, TaskAudit
from kernel_env.v1.verdict_pb2 import BASELINE_EAGER, Timings
from kernel_env.v1.workers_pb2 import RunnerJob, TaskJob

# A replay this far from native PyTorch is measured again, and is a flaw if it stays there.
MAX_NATIVE_GAP = 0.03
FLAWED_NATIVE_GAP = 0.05
NATIVE_ATTEMPTS = 3


class Audits:
    def __init__(self, pool: RunnerPool, native: NativeTimer, cache: DiskCache) -> None:
        self._pool = pool
        self._native = native
        self._cache = cache
        self._auditing: SharedWork[TaskAudit] = SharedWork()

    async def audit(self, task: RecordedTask, natively: bool) -> TaskAudit:
        """An audit with native timing, if there is one already, also answers a request without."""
        # PyTorch waits for the device at each value that it reads, and a replay rightly does not.
        natively = natively and not (task.plan.reads_inputs or task.plan.reads_data)
        for is_native in dict.fromkeys((True, natively)):
            key = content_key("audit", task.key, str(is_native))
            if (cached := self._cache.get("audit", key)) is not None:
                return TaskAudit.FromString(cached)

        async def run() -> TaskAudit:
            async with self._pool.hold(Timings(), confined=task.plan.reads_data) as runner:
                audit = await self._audit(task, runner, natively)
            self._cache.put(key, audit.SerializeToString())
            return audit

        return await self._auditing.result(key, run)

    async def _audit(self, task: RecordedTask, runner: Runner, natively: bool) -> TaskAudit:
        trials = trials_for(task.plan)
        replayed_ms, native_ms = [], []
        for _ in range(NATIVE_ATTEMPTS):
            reply, trials = await blame.run_task(
                task,
                trials,
                lambda trials: runner.ask(RunnerJob(audit=TaskJob(task=task.plan, trials=trials))),
            )
            audit = reply.audit
            if not natively:
                return audit
            native = await self._native.time(task, runner, BASELINE_EAGER)
            if native.HasField("error"):
                audit.findings.add(
                    flaw=FLAW_BASELINE_OFF, detail=f"PyTorch itself can't run it: {native.error}"
                )
                return audit
            audit.native_ms = native.device_ms
            replayed_ms.append(audit.reference_ms)
            native_ms.append(native.device_ms)
            if not lie_apart(replayed_ms[-1:], native_ms[-1:], MAX_NATIVE_GAP):
                break
        if is_off(replayed_ms, native_ms):
            detail = f"the replay takes {audit.reference_ms:.3g} ms, and PyTorch {audit.native_ms:.3g} ms"
            audit.findings.add(flaw=FLAW_BASELINE_OFF, detail=detail)
        return audit


def is_off(replayed_ms: list[float], native_ms: list[float]) -> bool:
    """Times that don't repeat say more about the GPU than about the task, and a flaw is kept for good."""
    repeat = not any(lie_apart([max(ms)], [min(ms)], MAX_NATIVE_GAP) for ms in (replayed_ms, native_ms))
    return repeat and lie_apart(replayed_ms, native_ms, FLAWED_NATIVE_GAP)
