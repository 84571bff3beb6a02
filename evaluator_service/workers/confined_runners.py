"""Keeps, beside each runner, one in the sandbox. Only that one may run a task's own Python."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from evaluator_service.rejection import InfrastructureFault
from evaluator_service.sandbox.confinement import Confinement
from evaluator_service.sandbox.fork_server import ForkServer, SandboxFault
from evaluator_service.workers.runner_process import Runner, Seat
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.workers_pb2 import RunnerJob


class ConfinedRunners:
    """Starts nothing until it is first needed."""

    def __init__(self, allow_weak_sandbox: bool) -> None:
        confinement = Confinement(memory_bytes=0, gpu=True, allow_weak=allow_weak_sandbox)
        self._server = ForkServer("evaluator_service.untrusted.confined_runner", confinement)
        self._starting = asyncio.Lock()
        self._exit = contextlib.AsyncExitStack()
        self._runners: dict[Runner, Runner] = {}

    async def aclose(self) -> None:
        await self._exit.aclose()

    @contextlib.asynccontextmanager
    async def in_place_of(self, held: Runner) -> AsyncIterator[Runner]:
        """The caller holds that runner, so its GPU is free. Each gives its memory back for the other."""
        async with self._starting:
            if not self._runners:
                await self._exit.enter_async_context(self._server)
            if held not in self._runners:
                # A copy, so that its failure to start takes no GPU out of service.
                gpu = Gpu.FromString(held.gpu.SerializeToString())
                self._runners[held] = Runner(self._server, Seat(gpu, held.index, spares=0))
                self._exit.push_async_callback(self._runners[held].close)
        await held.ask(RunnerJob(release=True))
        await held.until_spares_are_ready()
        try:
            yield self._runners[held]
        finally:
            with contextlib.suppress(
                InfrastructureFault, SandboxFault
            ):  # The next job meets the fault itself.
                await self._runners[held].ask(RunnerJob(release=True))
