"""Hands out the machine's runners, one job at a time each."""

import asyncio
import contextlib
import errno
import socket
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any

import structlog

from evaluator_service import metrics
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.sandbox.fork_server import ChildEnded, ForkServer, SandboxFault
from evaluator_service.workers.confined_runners import ConfinedRunners
from evaluator_service.workers.runner_process import Runner, Seat, exchange
from kernel_env.errors import SetupError
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.verdict_pb2 import Timings
from kernel_env.v1.workers_pb2 import RunnerJob, Survey

# A trainer that shares the GPU needs the memory back as soon as its verdicts are in.
RELEASE_AFTER_S = 0.25
REPAIR_INTERVAL_S = 60.0
SURVEY_LIMIT_S = 120.0

log = structlog.get_logger()


class RunnerPool:
    def __init__(self, runners: Sequence[Runner], confined: ConfinedRunners) -> None:
        self.runners = runners
        self._confined = confined
        # None wakes those who wait when no runner is left.
        self._free: asyncio.Queue[Runner | None] = asyncio.Queue()
        self._in_repair: set[Runner] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._release_timers: dict[Runner, asyncio.Task[None]] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, server: ForkServer, seats: Sequence[Seat], allow_weak_sandbox: bool = False
    ) -> AsyncIterator["RunnerPool"]:
        pool = cls([Runner(server, seat) for seat in seats], ConfinedRunners(allow_weak_sandbox))
        try:
            await asyncio.gather(*map(pool._bring_up, pool.runners))
            if all(runner.gpu.out_of_service for runner in pool.runners):
                raise SetupError(pool._why_none())
            yield pool
        finally:
            for chore in list(pool._chores):
                chore.cancel()
            await asyncio.gather(*pool._chores, *(r.close() for r in pool.runners), return_exceptions=True)
            await pool._confined.aclose()

    @contextlib.asynccontextmanager
    async def hold(self, timings: Timings, confined: bool = False) -> AsyncIterator[Runner]:
        """Waits for a free runner, which is the caller's alone inside the block.

        A `confined` one is in the sandbox, and may run a task's own Python.
        """
        queued = time.monotonic()
        runner = None
        while runner is None:
            if len(self._in_repair) == len(self.runners):
                if self._free.empty():
                    self._free.put_nowait(None)
                raise InfrastructureFault(self._why_none())
            runner = await self._free.get()
        if timer := self._release_timers.pop(runner, None):
            timer.cancel()
        lock, started = None, queued
        try:
            lock = None if runner.index is None else await _lock_gpu(runner.gpu)
            started = time.monotonic()
            timings.queue_wait_s += started - queued
            async with (
                self._confined.in_place_of(runner) if confined else contextlib.nullcontext(runner) as given
            ):
                yield given
        finally:
            timings.run_s += time.monotonic() - started
            self._do(self._hand_back(runner, lock, started))

    def _do(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    async def _hand_back(self, runner: Runner, lock: socket.socket | None, started: float) -> None:
        with lock or contextlib.nullcontext():
            await runner.until_idle()
        metrics.GPU_BUSY_SECONDS.labels(runner.gpu.id).inc(time.monotonic() - started)
        await self._bring_up(runner)

    async def _bring_up(self, runner: Runner, after_s: float = 0.0) -> None:
        await asyncio.sleep(after_s)
        try:
            await runner.ready()
        except InfrastructureFault as error:
            log.error("a GPU is out of service", gpu=runner.gpu.id, problem=str(error))
            self._in_repair.add(runner)
            if self._free.empty():
                self._free.put_nowait(None)
            self._do(self._bring_up(runner, REPAIR_INTERVAL_S))
        else:
            self._in_repair.discard(runner)
            self._free.put_nowait(runner)
            if runner.index is not None:
                self._release_timers[runner] = self._do(self._release_when_idle(runner))

    async def _release_when_idle(self, runner: Runner) -> None:
        await asyncio.sleep(RELEASE_AFTER_S)
        with contextlib.suppress(InfrastructureFault, SandboxFault):  # The next job meets the fault itself.
            await runner.ask(RunnerJob(release=True))

    def _why_none(self) -> str:
        reasons = dict.fromkeys(f"{runner.gpu.id}: {runner.gpu.out_of_service}" for runner in self.runners)
        return "no runner is in service: " + "; ".join(reasons)


async def survey_machine(server: ForkServer) -> Survey:
    """Asks a runner process, since this one imports no torch."""
    child = await server.spawn()
    try:
        return (await exchange(child, RunnerJob(survey=True), SURVEY_LIMIT_S)).survey
    except (ChildEnded, TimeoutError) as error:
        raise SetupError(f"the GPUs could not be listed: {error}") from None
    finally:
        child.start_killing()


async def _lock_gpu(gpu: Gpu) -> socket.socket:
    """Makes evaluators on one machine take turns. An abstract socket's name is freed when its owner dies."""
    with contextlib.ExitStack() as on_failure:
        lock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        while True:
            try:
                lock.bind(f"\0kernel-env/{gpu.id}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                await asyncio.sleep(0.002)
            else:
                on_failure.pop_all()
                return lock
