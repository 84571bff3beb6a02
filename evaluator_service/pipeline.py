"""The real evaluator: record, rule, compile, replay. This process imports no torch."""

import asyncio
import contextlib
import secrets
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

import structlog
from grpc import StatusCode

from evaluator_service.cache import DiskCache
from evaluator_service.options import EvaluatorOptions
from evaluator_service.plan import outputs, policy, weights
from evaluator_service.rejection import InfrastructureFault, Rejected
from evaluator_service.sandbox.confinement import Confinement, SandboxUnavailable, layers_in_force
from evaluator_service.sandbox.fork_server import ForkServer, SandboxFault
from evaluator_service.verdict import feedback
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.verdict.blame import Entry, Judging
from evaluator_service.workers.compilers import Compilers
from evaluator_service.workers.native_timer import NativeTimer
from evaluator_service.workers.recorders import RecordedTask, Recorders, as_python_reads_it
from evaluator_service.workers.runner_pool import RunnerPool
from kernel_env.errors import SetupError, StatusError
from kernel_env.precheck.pool import SharedPrecheck
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest, GetCapabilitiesResponse
from kernel_env.v1.plan_pb2 import View
from kernel_env.v1.task_pb2 import TaskDescription, TensorSpec
from kernel_env.verdicts import make_verdict

WORKER_MEMORY_BYTES = 4 << 30
# What a task, and then a candidate, may hold at once without a GPU.
INTERPRETER_TASK_BYTES = 32 << 20
INTERPRETER_CANDIDATE_BYTES = 1 << 30
ATTEMPTS = 2
THREAD_TURN_S = 5e-4

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def open_evaluator(options: EvaluatorOptions) -> AsyncIterator["Pipeline"]:
    # While a thread checks a plan, the event loop waits this long at each wake, and so does the GPU.
    sys.setswitchinterval(THREAD_TURN_S)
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

        async def open_pool() -> RunnerPool:
            await stack.enter_async_context(runner)
            return await stack.enter_async_context(RunnerPool.open(runner, options.gpus, options.workers))

        try:
            layers = layers_in_force(weak)
            async with asyncio.TaskGroup() as starting:
                pool = starting.create_task(open_pool())
                starting.create_task(stack.enter_async_context(recorder))
                starting.create_task(stack.enter_async_context(compiler))
        except* (SandboxUnavailable, SandboxFault, SetupError) as errors:
            raise SetupError(str(errors.exceptions[0])) from None
        cache = stack.enter_context(contextlib.closing(DiskCache(options.cache_dir)))
        native = await stack.enter_async_context(contextlib.aclosing(NativeTimer(weak)))
        stack.push_async_callback((precheck := SharedPrecheck()).close)
        gpu, interpreting = pool.result().runners[0].gpu, not pool.result().on_gpu
        yield Pipeline(
            precheck,
            Recorders(recorder, options.workers, options.python_limit_s, gpu, interpreting, cache),
            Compilers(compiler, options.workers, gpu, cache),
            pool.result(),
            Baselines(pool.result(), native, cache, options.is_operators_task),
            # Enough to keep every core compiling while others wait for a GPU.
            GetCapabilitiesResponse(sandbox_layers=layers, concurrency=4 * options.workers),
        )


class Pipeline:
    def __init__(
        self,
        precheck: SharedPrecheck,
        recorders: Recorders,
        compilers: Compilers,
        pool: RunnerPool,
        baselines: Baselines,
        settings: GetCapabilitiesResponse,
    ) -> None:
        self._precheck = precheck
        self._recorders = recorders
        self._compilers = compilers
        self._pool = pool
        self._baselines = baselines
        self._settings = settings
        gpu_bytes = pool.runners[0].gpu.memory_bytes
        self._task_bytes = gpu_bytes if pool.on_gpu else INTERPRETER_TASK_BYTES
        self._candidate_bytes = gpu_bytes if pool.on_gpu else INTERPRETER_CANDIDATE_BYTES

    async def capabilities(self) -> GetCapabilitiesResponse:
        capabilities = self._pool.capabilities()
        capabilities.MergeFrom(self._settings)
        return capabilities

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        task = await _retrying(lambda: self._recorders.task(request.task))
        plan, reason = task.plan, self._why_not_runnable(task)
        description = TaskDescription(
            runnable=not reason,
            reason=reason,
            inputs=_specs((f"input {index}", view) for index, view in enumerate(plan.steady.inputs)),
            weights=_specs((weight.name, weight.view) for weight in plan.weights if weight.name),
            outputs=_specs((f"output {index}", view) for index, view in enumerate(plan.steady.outputs)),
        )
        if description.runnable and not request.skip_audit:
            audit = await _retrying(lambda: self._baselines.audit(task, request.skip_native_timing))
            description.audit.CopyFrom(audit)
        return description

    async def evaluate(self, request: EvaluateRequest) -> pb.Verdict:
        return await _retrying(lambda: self._evaluate(request))

    async def _evaluate(self, request: EvaluateRequest) -> pb.Verdict:
        started = time.monotonic()
        task = await self._recorders.task(request.task)
        if not request.compile_only and (reason := self._why_not_runnable(task)):
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"the task {request.task.id[:200]} {reason}")
        if request.baseline == pb.BASELINE_COMPILE:
            self._baselines.check_compilable(task)
        # 53 bits survive a trip through JSON numbers.
        verdict = pb.Verdict(seed=request.seed if request.HasField("seed") else secrets.randbits(53))
        source = as_python_reads_it(request.code)
        try:
            outcome = await self._precheck.check(source) or await self._judge(source, task, request, verdict)
        except Rejected as rejection:
            outcome = make_verdict(rejection.stage, feedback.for_rejection(rejection, source))
        verdict.MergeFrom(outcome)
        verdict.timings.total_s = time.monotonic() - started
        return verdict

    async def _judge(
        self, source: str, task: RecordedTask, request: EvaluateRequest, verdict: pb.Verdict
    ) -> pb.Verdict:
        timings = verdict.timings
        plan = await self._recorders.candidate(source, task.plan, timings)
        await asyncio.to_thread(policy.check_torch_work, plan, task.plan, request.policy, None)
        compiling = time.monotonic()
        try:
            kernels = await self._compilers.compile(plan, timings)
        finally:
            timings.compile_s = time.monotonic() - compiling

        def rule() -> list[weights.Binding]:
            verdict.narrow_floats.extend(policy.check_kernels(plan, task.plan, request.policy, kernels))
            if request.compile_only:
                return []
            outputs.check_memory(plan, self._candidate_bytes)
            outputs.check_outputs(plan, task.plan)
            return weights.bindings(task.plan, plan)

        bindings = await asyncio.to_thread(rule)
        if request.compile_only:
            return make_verdict(pb.STAGE_COMPILED, "It compiles and keeps to the policy. It was not run.")
        # The runner needs cubins only.
        for kernel in plan.kernels:
            kernel.ClearField("ir")
        entry = Entry(source, task, plan, kernels, bindings, verdict.seed, request.baseline)
        async with self._pool.turn(timings) as runner:
            message = await Judging(entry, runner, self._baselines, self._recorders, verdict).run()
        return make_verdict(verdict.stage, message)

    def _why_not_runnable(self, task: RecordedTask) -> str:
        needed = task.plan.needed_bytes
        if needed <= self._task_bytes:
            return ""
        where = "this GPU has" if self._pool.on_gpu else "without a GPU, the interpreter takes"
        return f"needs {needed / 2**20:,.0f} MiB, and {where} {self._task_bytes / 2**20:,.0f} MiB"


def _specs(named: Iterable[tuple[str, View]]) -> list[TensorSpec]:
    return [TensorSpec(name=name, dtype=view.dtype, shape=view.shape) for name, view in named]


async def _retrying[T](work: Callable[[], Awaitable[T]]) -> T:
    """An infrastructure fault is tried again, and then is a status. It never becomes a verdict."""
    for _ in range(ATTEMPTS):
        try:
            return await work()
        except (InfrastructureFault, SandboxFault) as error:
            problem = str(error)
            log.warning("infrastructure fault", problem=problem)
    raise StatusError(StatusCode.UNAVAILABLE, problem)
