"""Compiles a plan's kernels in sandboxed processes, in parallel, each only once."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence

from evaluator_service.cache import DiskCache, content_key
from evaluator_service.plan import steps as flow
from evaluator_service.plan.validate import check_launches
from evaluator_service.rejection import PTXAS_KILLED, InfrastructureFault, Rejected
from evaluator_service.sandbox.fork_server import Ending, ForkServer
from evaluator_service.verdict.feedback import with_printed_cause
from kernel_env.server.shared_work import SharedWork
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import ChoiceOption, CompiledKernel, KernelSource, Plan, PlanStep
from kernel_env.v1.verdict_pb2 import STAGE_COMPILE, STAGE_TIMEOUT, Timings
from kernel_env.v1.workers_pb2 import CompileJob

# CPU time. A whole batch of rollouts waits for its slowest verdict.
KERNEL_LIMIT_S = 25.0
# For autotune configs after the first. One that takes long has spilled its registers, and would lose.
CONFIG_LIMIT_S = 10.0
# For all of a candidate's kernels. Past it, the autotune configs that remain are dropped.
CANDIDATE_LIMIT_S = 240.0
MAX_CUBIN_BYTES = 64 << 20
# So much IR takes long to compile, so it goes ahead of the queue, and ends with the rest of its batch.
LARGE_JOB_BYTES = 512 << 10
_OVER_BUDGET = (
    f"Compiling its kernels took over {CANDIDATE_LIMIT_S:g} s in all. Each new value of a constexpr is "
    "another compilation: pass sizes as plain arguments."
)


class Compilers:
    def __init__(self, server: ForkServer, workers: int, gpu: Gpu, cache: DiskCache) -> None:
        self._server = server
        self._workers = workers
        self._turns = asyncio.Semaphore(workers)
        # Lets only one of them at a time wait for a turn.
        self._small_jobs = asyncio.Lock()
        self._gpu = gpu
        self._cache = cache
        self._compiling: SharedWork[CompiledKernel] = SharedWork()

    async def compile(self, plan: Plan, timings: Timings) -> list[CompiledKernel]:
        """Also removes from the plan the autotune configs that can't run."""
        steps = flow.module_steps(plan)
        lines = {step.launch.kernel: step.line for step in flow.leaves(steps) if step.HasField("launch")}
        required = {step.launch.kernel for step in steps if step.HasField("launch")}
        ranks = _ranks(steps)
        kernels = [CompiledKernel(error=_OVER_BUDGET, timed_out=True)] * len(plan.kernels)
        # Hundreds of configs must not all queue ahead of the next candidate's one kernel.
        places = asyncio.Semaphore(self._workers)

        async def build(index: int) -> CompiledKernel:
            async with places:
                limit_s = CONFIG_LIMIT_S if ranks[index] else KERNEL_LIMIT_S
                return await self._kernel(plan.kernels[index], limit_s, timings)

        tasks = {index: asyncio.create_task(build(index)) for index in sorted(lines, key=ranks.__getitem__)}
        spent_s = 0.0
        try:
            # In order, and cached kernels at their first cost, so that the same source always ends alike.
            for index, task in tasks.items():
                if spent_s > CANDIDATE_LIMIT_S:
                    if ranks[index]:
                        break
                    raise Rejected(STAGE_TIMEOUT, _OVER_BUDGET)
                kernel = kernels[index] = await task
                spent_s += kernel.compile_s
                if kernel.error and (index in required or not kernel.skippable):
                    raise _rejection(kernel, lines[index])
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

        for choices in _groups(steps):
            _drop_failed_options(choices, kernels)
        check_launches(plan, kernels)
        return kernels

    async def compile_one(self, source: KernelSource, timings: Timings) -> CompiledKernel:
        """A failure is in the result's `error`."""
        return await self._kernel(source, KERNEL_LIMIT_S, timings)

    async def _kernel(self, source: KernelSource, limit_s: float, timings: Timings) -> CompiledKernel:
        job = CompileJob(
            source=source,
            compute_capability=self._gpu.compute_capability,
            shared_memory_bytes=self._gpu.shared_memory_bytes,
        ).SerializeToString(deterministic=True)
        key = content_key("kernel", job)
        attempt = content_key(key, str(limit_s))
        cached = self._cache.get("kernel", key) or self._cache.get("slow kernel", attempt)
        if cached or self._compiling.is_running(attempt):
            timings.cache_hits += 1
        else:
            timings.compilations += 1
        if cached:
            return CompiledKernel.FromString(cached)

        async def run() -> CompiledKernel:
            kernel = await self._run(job, limit_s)
            # A verdict must not rest on one slow moment, but a config can stay dropped.
            if not kernel.timed_out or limit_s < KERNEL_LIMIT_S:
                self._cache.put(attempt if kernel.timed_out else key, kernel.SerializeToString())
            return kernel

        return await self._compiling.result(attempt, run)

    async def _run(self, job: bytes, limit_s: float) -> CompiledKernel:
        async with contextlib.nullcontext() if len(job) > LARGE_JOB_BYTES else self._small_jobs:
            await self._turns.acquire()
        try:
            outcome = await self._server.run(
                job, cpu_s=limit_s, wall_s=limit_s, max_reply_bytes=MAX_CUBIN_BYTES
            )
        finally:
            self._turns.release()
        if outcome.ending is Ending.TIMED_OUT:
            advice = "Use smaller blocks, or unroll less."
            error = f"Compiling took over {limit_s:g} s. {advice}"
            return CompiledKernel(error=error, skippable=True, timed_out=True, compile_s=limit_s)
        if outcome.ending is Ending.REPLIED:
            kernel = CompiledKernel.FromString(outcome.reply)
        else:
            kernel = CompiledKernel(error=f"The compiler failed: {outcome.detail}.")
        kernel.compile_s = outcome.cpu_s
        if kernel.error == PTXAS_KILLED:
            raise InfrastructureFault(PTXAS_KILLED)
        if kernel.error and not kernel.skippable:
            kernel.error = with_printed_cause(kernel.error, outcome.output)
        return kernel


def _rejection(kernel: CompiledKernel, line: int) -> Rejected:
    return Rejected(STAGE_TIMEOUT if kernel.timed_out else STAGE_COMPILE, kernel.error, line)


def _ranks(steps: Sequence[PlanStep]) -> dict[int, int]:
    """Each kernel's earliest place in a list of autotune configs, or 0 if it is launched without one."""
    ranks: dict[int, int] = {}
    for step in steps:
        for rank, launching in enumerate([option.steps for option in step.choice.options] or [[step]]):
            for launch in flow.launches_in(launching):
                ranks[launch.kernel] = min(rank, ranks.get(launch.kernel, rank))
    return ranks


def _groups(steps: Sequence[PlanStep]) -> list[list[PlanStep]]:
    groups: dict[int, list[PlanStep]] = defaultdict(list)
    for step in steps:
        if step.HasField("choice"):
            groups[step.choice.group].append(step)
    return list(groups.values())


def _failures(choices: Sequence[PlanStep], option: int, kernels: flow.Kernels) -> list[int]:
    launches = flow.launches_in(step for choice in choices for step in choice.choice.options[option].steps)
    return [index for index in dict.fromkeys(launch.kernel for launch in launches) if kernels[index].error]


def _viable(choices: Sequence[PlanStep], kernels: flow.Kernels) -> list[int]:
    return [
        option for option in range(len(choices[0].choice.options)) if not _failures(choices, option, kernels)
    ]


def _drop_failed_options(choices: Sequence[PlanStep], kernels: flow.Kernels) -> None:
    viable = _viable(choices, kernels)
    if not viable:
        failure = _rejection(kernels[_failures(choices, 0, kernels)[0]], choices[0].line)
        raise Rejected(
            failure.stage, f"No autotune config can run. The first: {failure.message}", failure.line
        )
    for step in choices:
        kept = [ChoiceOption.FromString(step.choice.options[option].SerializeToString()) for option in viable]
        del step.choice.options[:]
        step.choice.options.extend(kept)
