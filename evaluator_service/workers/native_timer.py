"""Keeps, for each GPU, a confined process that times the operator's own tasks in PyTorch itself."""

import asyncio
import contextlib

from evaluator_service.rejection import InfrastructureFault
from evaluator_service.sandbox.confinement import Confinement
from evaluator_service.sandbox.fork_server import Child, ChildEnded, ForkServer
from evaluator_service.workers.recorders import RecordedTask
from evaluator_service.workers.runner_process import Runner
from kernel_env.v1.verdict_pb2 import Baseline
from kernel_env.v1.workers_pb2 import NativeJob, NativeReply, RunnerJob

# Long enough for `torch.compile` on a deep network.
LIMIT_S = 900.0
# Compiled modules pile up in a process.
JOBS_PER_PROCESS = 500


class NativeTimer:
    """Starts nothing until it is first needed."""

    def __init__(self, allow_weak_sandbox: bool) -> None:
        confinement = Confinement(memory_bytes=0, gpu=True, allow_weak=allow_weak_sandbox)
        self._server = ForkServer("evaluator_service.untrusted.native", confinement)
        self._starting = asyncio.Lock()
        self._exit = contextlib.AsyncExitStack()
        self._started = False
        self._children: dict[int, tuple[Child, int]] = {}

    async def aclose(self) -> None:
        await self._exit.aclose()

    async def time(self, task: RecordedTask, runner: Runner, baseline: Baseline.ValueType) -> NativeReply:
        """The caller holds the runner, so the GPU is free."""
        assert runner.index is not None
        await runner.ask(RunnerJob(release=True))
        await runner.until_spares_are_ready()
        if runner.index not in self._children or self._children[runner.index][0].ended:
            self._children[runner.index] = await self._spawn(), 0
        child, jobs = self._children.pop(runner.index)
        job = NativeJob(
            setup=task.setup, gpu_index=runner.index, baseline=baseline, backward=task.plan.backward
        )
        keep = False
        try:
            await child.send(job.SerializeToString())
            reply = NativeReply.FromString(await child.receive(LIMIT_S, 1 << 16))
            keep = reply.device_ms > 0 and jobs < JOBS_PER_PROCESS
        except TimeoutError:
            return NativeReply(error=f"it took over {LIMIT_S:.0f} s")
        except ChildEnded as error:
            raise InfrastructureFault(f"timing the task in PyTorch failed: {str(error)[-500:]}") from None
        finally:
            if keep:
                self._children[runner.index] = child, jobs + 1
            else:
                await child.kill()
        if "OutOfMemory" in reply.error:
            # The replay has just fitted, so something else must hold the memory.
            raise InfrastructureFault(f"timing the task in PyTorch failed: {reply.error}")
        return reply

    async def _spawn(self) -> Child:
        async with self._starting:
            if not self._started:
                await self._exit.enter_async_context(self._server)
                self._started = True
        return await self._server.spawn()
