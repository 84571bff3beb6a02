"""One GPU's runner, with warm spares to take over from it."""

import asyncio
import contextlib
import signal
import time
from collections import deque
from dataclasses import dataclass

import structlog

from evaluator_service import metrics
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.sandbox.fork_server import Child, ChildEnded, ForkServer, SandboxFault
from evaluator_service.sandbox.processes import signal_process
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.workers_pb2 import RunnerJob, RunnerReply

START_LIMIT_S = 300.0
# The runner's own watchdog ends hangs long before this.
JOB_LIMIT_S = 900.0
MAX_REPLY_BYTES = 16 << 20
START_ATTEMPTS = 3
# Waits before a job that found the GPU disturbed is run again.
RETAKE_WAITS_S = (0, 0.1, 0.3, 1, 2, 4)

log = structlog.get_logger()


class RunnerDied(InfrastructureFault):
    """The runner ended in the middle of a job, which the job may have brought about."""


async def exchange(child: Child, job: RunnerJob, limit_s: float) -> RunnerReply:
    await child.send(job.SerializeToString())
    return RunnerReply.FromString(await child.receive(limit_s, MAX_REPLY_BYTES))


def _is_ready(spare: asyncio.Task[Child]) -> bool:
    return spare.done() and not spare.exception() and not spare.result().ended


@dataclass(frozen=True)
class Seat:
    """What one runner computes on."""

    gpu: Gpu
    # Among the visible GPUs. None is the CPU.
    index: int | None
    spares: int


class Runner:
    """The service's handle on whichever process has a seat at the moment."""

    def __init__(self, server: ForkServer, seat: Seat) -> None:
        self.gpu = seat.gpu
        self.index = seat.index
        self._server = server
        self._spare_count = seat.spares
        self._spares: deque[asyncio.Task[Child]] = deque()
        # The runner pauses these while it times, so one may join only between jobs.
        self._starting: set[Child] = set()
        self._exchanging = asyncio.Lock()
        # Those named in the last job. A runner that ends may leave them paused.
        self._pausable: list[Child] = []
        self._child: Child | None = None
        self._retired: Child | None = None
        self._retired_at: float | None = None
        self._job: asyncio.Task[RunnerReply] | None = None

    async def ask(self, job: RunnerJob) -> RunnerReply:
        """Waits out a short disturbance. If the caller gives up, the job still ends, to keep the runner."""
        for wait_s in RETAKE_WAITS_S:
            await asyncio.sleep(wait_s)
            await self.until_idle()
            self._job = asyncio.create_task(self._ask(job))
            self._job.add_done_callback(lambda task: task.cancelled() or task.exception())
            reply = await asyncio.shield(self._job)
            if not reply.HasField("disturbed"):
                return reply
            metrics.RETAKES.labels(self.gpu.id).inc()
        raise InfrastructureFault(f"{self.gpu.id} can't time now: {reply.disturbed}")

    async def until_idle(self) -> None:
        """Also waits until a retired runner has left the GPU, with its memory and any hung kernel."""
        if self._job:
            await asyncio.wait([self._job])
        if self._retired:
            await self._retired.kill()
            self._retired = None
            for spare in self._pausable:
                if not spare.ended:
                    signal_process(spare.pid, signal.SIGCONT)

    async def until_spares_are_ready(self) -> None:
        """For a timer that can't pause them."""
        await self.until_idle()
        if self._spares:
            await asyncio.wait(self._spares)

    async def ready(self) -> Child:
        """Takes the GPU out of service if several runners in a row can't pass their self-test."""
        problem = ""
        # Spares all die with their fork server, which says nothing about the GPU.
        for _ in range(len(self._spares) + START_ATTEMPTS):
            if self._child and not self._child.ended:
                break
            self._child = None
            try:
                self._child = await (self._spares.popleft() if self._spares else self._start())
            except (InfrastructureFault, ChildEnded, SandboxFault, TimeoutError) as error:
                problem = str(error)[-500:] or "it did not start in time"
                log.warning("a runner did not start", gpu=self.gpu.id, problem=problem)
        if self._child is None:
            self.gpu.out_of_service = f"its runner can't start: {problem}"
            raise InfrastructureFault(f"{self.gpu.id}: {self.gpu.out_of_service}")
        self.gpu.out_of_service = ""
        if self._retired_at is not None:
            metrics.RECOVERY_SECONDS.observe(time.monotonic() - self._retired_at)
            self._retired_at = None
        while len(self._spares) < self._spare_count:
            self._spares.append(asyncio.create_task(self._start()))
        return self._child

    async def close(self) -> None:
        """The fork server ends the processes."""
        tasks = [*self._spares, *filter(None, [self._job])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _start(self) -> Child:
        child = await self._server.spawn()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(child.start_killing)
            async with self._exchanging:
                self._starting.add(child)
            try:
                start = RunnerJob(start=-1 if self.index is None else self.index)
                reply = await exchange(child, start, START_LIMIT_S)
            finally:
                self._starting.remove(child)
            if reply.spent:
                raise InfrastructureFault(reply.runner_fault)
            on_failure.pop_all()
        return child

    async def _ask(self, job: RunnerJob) -> RunnerReply:
        child = await self.ready()
        try:
            async with self._exchanging:
                self._pausable = list(self._starting)
                job.starting_spares[:] = [spare.pid for spare in self._pausable]
                job.spares_can_wait = any(map(_is_ready, self._spares))
                reply = await exchange(child, job, JOB_LIMIT_S)
        except (ChildEnded, TimeoutError, SandboxFault) as error:
            self._retire(child, str(error)[-2000:] or "no answer")
            if isinstance(error, SandboxFault):
                raise
            raise RunnerDied(f"the runner of {self.gpu.id} ended: {str(error)[:80]}") from None
        if reply.spent:
            self._retire(
                child, reply.runner_fault or reply.task_fault.message or "a candidate faulted or hung"
            )
        if reply.HasField("runner_fault"):
            raise InfrastructureFault(f"{self.gpu.id}: {reply.runner_fault}")
        return reply

    def _retire(self, child: Child, reason: str) -> None:
        log.info("replacing a runner", gpu=self.gpu.id, reason=reason)
        metrics.RUNNER_RESTARTS.labels(self.gpu.id).inc()
        child.start_killing()
        self._child, self._retired, self._retired_at = None, child, time.monotonic()
