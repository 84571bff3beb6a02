"""Starts the real evaluator's processes, and puts its pipeline together."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

from evaluator_service.cache import DiskCache
from evaluator_service.options import EvaluatorOptions
from evaluator_service.pipeline import Pipeline
from evaluator_service.sandbox.confinement import Confinement, SandboxUnavailable, layers_in_force
from evaluator_service.sandbox.fork_server import ForkServer, SandboxFault
from evaluator_service.verdict.audits import Audits
from evaluator_service.verdict.backends import Backend, choose_backend
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.workers.compilers import Compilers
from evaluator_service.workers.native_timer import NativeTimer
from evaluator_service.workers.recorders import Recorders
from evaluator_service.workers.runner_pool import RunnerPool, survey_machine
from kernel_env.errors import SetupError
from kernel_env.precheck.pool import SharedPrecheck
from kernel_env.v1.evaluator_pb2 import GetCapabilitiesResponse
from kernel_env.v1.workers_pb2 import Survey

WORKER_MEMORY_BYTES = 4 << 30
THREAD_SWITCH_S = 5e-4


@contextlib.asynccontextmanager
async def open_evaluator(options: EvaluatorOptions) -> AsyncIterator[Pipeline]:
    # While a thread checks a plan, the event loop waits this long at each wake, and so does the GPU.
    sys.setswitchinterval(THREAD_SWITCH_S)
    weak, spares = options.allow_weak_sandbox, min(options.workers, 4)
    recorder = ForkServer(
        "evaluator_service.untrusted.recorder.main",
        Confinement(WORKER_MEMORY_BYTES, allow_weak=weak),
        spares=spares,
    )
    compiler = ForkServer(
        "evaluator_service.untrusted.compiler.main",
        Confinement(2 * WORKER_MEMORY_BYTES, may_execute=True, allow_weak=weak),
        env={"TRITON_DISABLE_LINE_INFO": "1"},
        spares=spares,
    )
    runner = ForkServer(
        "evaluator_service.runner.main",
        None,
        env={"KERNEL_ENV_RUNNER_CACHE": str(options.cache_dir / "runner")},
    )
    async with contextlib.AsyncExitStack() as stack:

        async def open_runners() -> tuple[Survey, Backend, RunnerPool]:
            survey = await survey_machine(await stack.enter_async_context(runner))
            backend = choose_backend(survey, options)
            return (
                survey,
                backend,
                await stack.enter_async_context(RunnerPool.open(runner, backend.seats, weak)),
            )

        try:
            layers = layers_in_force(weak)
            async with asyncio.TaskGroup() as starting:
                runners = starting.create_task(open_runners())
                starting.create_task(stack.enter_async_context(recorder))
                starting.create_task(stack.enter_async_context(compiler))
        except* (SandboxUnavailable, SandboxFault, SetupError) as errors:
            raise SetupError(str(errors.exceptions[0])) from None
        survey, backend, pool = runners.result()
        gpu = backend.seats[0].gpu
        cache = stack.enter_context(contextlib.closing(DiskCache(options.cache_dir)))
        native = await stack.enter_async_context(contextlib.aclosing(NativeTimer(weak)))
        stack.push_async_callback((precheck := SharedPrecheck()).close)
        yield Pipeline(
            precheck=precheck,
            recorders=Recorders(
                recorder, options.workers, options.python_limit_s, gpu, backend.shrinks_tasks, cache
            ),
            compilers=Compilers(compiler, options.workers, gpu, cache),
            backend=backend,
            pool=pool,
            is_operators_task=options.is_operators_task,
            baselines=Baselines(native, cache),
            audits=Audits(pool, native, cache),
            settings=GetCapabilitiesResponse(
                sandbox_layers=layers,
                torch_version=survey.torch_version,
                triton_version=survey.triton_version,
                # Enough to keep every core compiling while others wait for a GPU.
                concurrency=4 * options.workers,
            ),
        )
