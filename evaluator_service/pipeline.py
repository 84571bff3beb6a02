"""A verdict's way: precheck, record, rule, compile, judge, score. This process imports no torch.

Each step returns what the next one needs. A candidate's failure leaves by `Rejected`, and becomes a verdict.
The evaluator's own failure leaves by `InfrastructureFault`, and never does.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import structlog
from grpc import StatusCode

from evaluator_service.plan.effects import effects_of
from evaluator_service.rejection import InfrastructureFault, Rejected
from evaluator_service.sandbox.fork_server import SandboxFault
from evaluator_service.verdict import scoring
from evaluator_service.verdict.audits import Audits
from evaluator_service.verdict.backends import Backend
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.verdict.entry import Entry, Reading, Submission, admit, readings_of, reordered_kernels
from evaluator_service.verdict.floor import floor_of
from evaluator_service.verdict.hearing import Hearing
from evaluator_service.workers.compilers import Compilers
from evaluator_service.workers.recorders import RecordedTask, Recorders, as_python_reads_it
from evaluator_service.workers.runner_pool import RunnerPool
from evaluator_service.workers.runner_process import Runner
from kernel_env.errors import StatusError
from kernel_env.precheck.pool import SharedPrecheck
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest, GetCapabilitiesResponse
from kernel_env.v1.plan_pb2 import View
from kernel_env.v1.task_pb2 import TaskDescription, TensorSpec
from kernel_env.v1.workers_pb2 import Answers, Judgement
from kernel_env.verdicts import DEFAULT_POLICY

ATTEMPTS = 2
# Each answer to a question about a compiled kernel can lead to a new question.
MAX_RECORDINGS = 5
_ENDLESS_QUESTIONS = (
    f"After {MAX_RECORDINGS} rounds of answers it still reads the n_regs, metadata or best_config of a new "
    "kernel. Let triton.autotune choose among them."
)

log = structlog.get_logger()


@dataclass(frozen=True)
class Pipeline:
    """The real evaluator. `startup.open_evaluator` makes one."""

    precheck: SharedPrecheck
    recorders: Recorders
    compilers: Compilers
    backend: Backend
    pool: RunnerPool
    baselines: Baselines
    audits: Audits
    # The capabilities that never change.
    settings: GetCapabilitiesResponse

    async def capabilities(self) -> GetCapabilitiesResponse:
        capabilities = self.backend.capabilities()
        capabilities.MergeFrom(self.settings)
        return capabilities

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        task = await _retrying(lambda: self.recorders.task(request.task))
        plan, reason = task.plan, self._why_not_runnable(task)
        written = [effect.name for effect in effects_of(plan, with_statistics=False)]
        description = TaskDescription(
            runnable=not reason,
            reason=reason,
            inputs=_specs((f"input {index}", view) for index, view in enumerate(plan.steady.inputs)),
            weights=_specs((weight.name, weight.view) for weight in plan.weights if weight.name),
            outputs=_specs((f"output {index}", view) for index, view in enumerate(plan.steady.outputs)),
            effects=written,
            statistics=[e.name for e in effects_of(plan, with_statistics=True) if e.name not in written],
            work=plan.work,
            floor=floor_of(plan.work, self.backend.seats[0].gpu) if self.backend.runs_cubins else None,
        )
        if description.runnable and not request.skip_audit:
            natively = self.backend.runs_natively(task.task) and not request.skip_native_timing
            description.audit.CopyFrom(await _retrying(lambda: self.audits.audit(task, natively)))
        return description

    async def evaluate(self, request: EvaluateRequest) -> pb.Verdict:
        return await _retrying(lambda: self._evaluate(request))

    async def _evaluate(self, request: EvaluateRequest) -> pb.Verdict:
        started, timings = time.monotonic(), pb.Timings()
        submission = await self._accept(request)
        try:
            verdict = await self.precheck.check(submission.source) or await self._verdict(
                submission, request, timings
            )
        except Rejected as rejection:
            verdict = scoring.rejected(rejection, submission.source)
        timings.total_s = time.monotonic() - started
        stamp = pb.Verdict(seed=submission.seed, timings=timings, triton_version=self.settings.triton_version)
        stamp.MergeFrom(verdict)
        return stamp

    async def _accept(self, request: EvaluateRequest) -> Submission:
        """Raises a status for a task that this evaluator can't judge as asked."""
        task, name = await self.recorders.task(request.task), request.task.id[:200]
        if not request.compile_only and (reason := self._why_not_runnable(task)):
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"the task {name} {reason}")
        if request.baseline == pb.BASELINE_COMPILE and not self.backend.can_use_compile_baseline(task.task):
            raise StatusError(
                StatusCode.FAILED_PRECONDITION,
                "the torch.compile baseline runs the task's own Python on the GPU, so it is only for tasks "
                f"that the evaluator loaded; start it with --tasks that has {name}",
            )
        # 53 bits survive a trip through JSON numbers.
        seed = request.seed if request.HasField("seed") else secrets.randbits(53)
        return Submission(as_python_reads_it(request.code), task, request.policy or DEFAULT_POLICY, seed)

    async def _verdict(
        self, submission: Submission, request: EvaluateRequest, timings: pb.Timings
    ) -> pb.Verdict:
        entry = await self._enter(submission, request.compile_only, timings)
        if request.compile_only:
            return scoring.compiled(entry)
        readings = await self._readings(entry)
        reordered = (
            await reordered_kernels(entry, self.compilers, timings) if self.backend.runs_cubins else None
        )
        async with self.pool.hold(timings) as runner:
            judgement = await self._hearing(entry, runner).judge(readings, reordered)
            baselines = await self._baseline_times(submission.task, runner, judgement, request.baseline)
        return scoring.judged(entry, judgement, runner.gpu, baselines)

    async def _enter(self, submission: Submission, compile_only: bool, timings: pb.Timings) -> Entry:
        """Records once, unless the Python asks about a compiled kernel: it is answered, and runs again."""
        answers = Answers()
        for _ in range(MAX_RECORDINGS):
            plan, questions = await self.recorders.candidate(
                submission.source, submission.task.plan, answers, timings
            )
            if questions.kernels:
                kernels = await asyncio.gather(
                    *(self.compilers.compile_one(k, timings) for k in questions.kernels)
                )
                for source, kernel in zip(questions.kernels, kernels, strict=True):
                    answers.kernels.add(source=source, compiled=kernel).compiled.ClearField("cubin")
                continue
            entry = await admit(submission, answers, plan, self.compilers, timings)
            if not questions.groups or compile_only:
                return entry
            reading = (await self._readings(entry))[0]
            async with self.pool.hold(timings) as runner:
                tuned = await self._hearing(entry, runner).tune(reading)
            if tuned.HasField("rejection"):
                raise Rejected.from_proto(tuned.rejection)
            answers.best_configs.update(
                {group: tuned.best_configs.get(group, "") for group in questions.groups}
            )
        raise Rejected(pb.STAGE_FORMAT, _ENDLESS_QUESTIONS)

    async def _readings(self, entry: Entry) -> list[Reading]:
        return await asyncio.to_thread(readings_of, entry, self.backend.limits.candidate_bytes)

    def _hearing(self, entry: Entry, runner: Runner) -> Hearing:
        return Hearing(entry, runner, self.backend, self.recorders, self.baselines)

    async def _baseline_times(
        self, task: RecordedTask, runner: Runner, judgement: Judgement, asked: pb.Baseline.ValueType
    ) -> scoring.BaselineTimes | None:
        """None for a candidate that was not timed."""
        if not judgement.HasField("measurement"):
            return None
        against_compile = asked == pb.BASELINE_COMPILE
        eager_ms = await self.baselines.confirmed_ms(task, runner, judgement.measurement.reference_ms)
        compiled_ms = await self.baselines.compiled_ms(task, runner, measure=against_compile)
        return scoring.BaselineTimes(eager_ms, compiled_ms, against_compile)

    def _why_not_runnable(self, task: RecordedTask) -> str:
        needed, limits = task.plan.needed_bytes, self.backend.limits
        if needed <= limits.task_bytes:
            return ""
        return f"needs {needed / 2**20:,.0f} MiB, and {limits.holder} {limits.task_bytes / 2**20:,.0f} MiB"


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
