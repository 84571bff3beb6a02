"""The real evaluator: checks a request, and has each workload judged. This process imports no torch."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import structlog
from grpc import StatusCode

from evaluator_service.plan.effects import leaves_state
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.sandbox.fork_server import SandboxFault
from evaluator_service.verdict import kernelbench, workloads
from evaluator_service.verdict.audits import Audits
from evaluator_service.verdict.backends import Backend
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.verdict.description import describe
from evaluator_service.verdict.entry import Submission
from evaluator_service.verdict.floor import floor_of
from evaluator_service.verdict.proceedings import Proceedings
from evaluator_service.workers.compilers import Compilers
from evaluator_service.workers.recorders import RecordedTask, Recorders, as_python_reads_it
from evaluator_service.workers.runner_pool import RunnerPool
from kernel_env.errors import StatusError
from kernel_env.precheck.pool import SharedPrecheck
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest, GetCapabilitiesResponse
from kernel_env.v1.task_pb2 import KernelTask, TaskDescription
from kernel_env.verdicts import DEFAULT_POLICY

ATTEMPTS = 2
_READS_DATA = (
    "has steps that depend on its float data, as with .item(), a boolean mask or an expert loop. Its own "
    "Python must then run, which is only for tasks that the evaluator loaded: start it with --tasks"
)
_KEEPS_STATE = (
    "has steps that depend on its float data, and also updates tensors of its module. Pass those as inputs, "
    "or use torch.where in place of the branch or mask"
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
    is_operators_task: Callable[[KernelTask], bool]
    # The capabilities that never change.
    settings: GetCapabilitiesResponse

    async def capabilities(self) -> GetCapabilitiesResponse:
        capabilities = self.backend.capabilities()
        capabilities.MergeFrom(self.settings)
        return capabilities

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        tasks = await _retrying(lambda: self.recorders.workloads(request.task))
        description = await asyncio.to_thread(describe, tasks)
        description.reason = self._why_not_runnable(tasks)
        description.runnable = not description.reason
        if self.backend.runs_cubins and (floor := floor_of(description.work, self.backend.seats[0].gpu)):
            description.floor.CopyFrom(floor)
        if description.runnable and not request.skip_audit:
            natively = self.backend.runs_natively(request.task) and not request.skip_native_timing
            audits = [await _retrying(partial(self.audits.audit, task, natively)) for task in tasks]
            description.audit.CopyFrom(workloads.merged_audit(tasks, audits))
        return description

    async def evaluate(self, request: EvaluateRequest) -> pb.Verdict:
        return await _retrying(lambda: self._evaluate(request))

    async def _evaluate(self, request: EvaluateRequest) -> pb.Verdict:
        started, timings = time.monotonic(), pb.Timings()
        submissions = await self._accept(request)
        proceedings = Proceedings(
            self.recorders, self.compilers, self.backend, self.pool, self.baselines, request, timings
        )
        own = self._on_each_workload(submissions, proceedings)
        verdict = await (kernelbench.beside(own, proceedings, submissions[0]) if request.kernelbench else own)
        timings.total_s = time.monotonic() - started
        stamp = pb.Verdict(
            seed=submissions[0].seed, timings=timings, triton_version=self.settings.triton_version
        )
        stamp.MergeFrom(verdict)
        return stamp

    async def _accept(self, request: EvaluateRequest) -> list[Submission]:
        """One for each workload. Raises a status for a task that this evaluator can't judge as asked."""
        tasks, name = await self.recorders.workloads(request.task), request.task.id[:200]
        if not request.compile_only and (reason := self._why_not_runnable(tasks)):
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"the task {name} {reason}")
        if request.baseline == pb.BASELINE_COMPILE and not self.backend.can_use_compile_baseline(
            request.task
        ):
            raise StatusError(
                StatusCode.FAILED_PRECONDITION,
                "the torch.compile baseline runs the task's own Python on the GPU, so it is only for tasks "
                f"that the evaluator loaded; start it with --tasks that has {name}",
            )
        # 53 bits survive a trip through JSON numbers.
        seed = request.seed if request.HasField("seed") else secrets.randbits(53)
        source, policy = as_python_reads_it(request.code), request.policy or DEFAULT_POLICY
        return [Submission(source, task, policy, seed) for task in tasks]

    async def _on_each_workload(
        self, submissions: Sequence[Submission], proceedings: Proceedings
    ) -> pb.Verdict:
        """In order, up to the first that fails."""
        if prechecked := await self.precheck.check(submissions[0].source):
            return prechecked
        verdicts: list[pb.Verdict] = []
        for submission in submissions:
            verdicts.append(await proceedings.verdict(submission))
            if workloads.has_failed(verdicts[-1]):
                break
        return workloads.merged([each.task.workload for each in submissions], verdicts)

    def _why_not_runnable(self, tasks: Sequence[RecordedTask]) -> str:
        for task in (task for task in tasks if task.plan.reads_data):
            if not self.is_operators_task(task.task):
                return _READS_DATA
            if leaves_state(task.plan, ()):
                return _KEEPS_STATE
        largest, limits = max(tasks, key=lambda task: task.plan.needed_bytes), self.backend.limits
        if (needed := largest.plan.needed_bytes) <= limits.task_bytes:
            return ""
        where = f" on {workloads.name_of(largest.workload)}" if len(tasks) > 1 else ""
        limit = f"{limits.holder} {limits.task_bytes / 2**20:,.0f} MiB"
        return f"needs {math.ceil(needed / 2**20):,} MiB{where}, and {limit}"


async def _retrying[T](work: Callable[[], Awaitable[T]]) -> T:
    """An infrastructure fault is tried again, and then is a status. It never becomes a verdict."""
    for _ in range(ATTEMPTS):
        try:
            return await work()
        except (InfrastructureFault, SandboxFault) as error:
            problem = str(error)
            log.warning("infrastructure fault", problem=problem)
    raise StatusError(StatusCode.UNAVAILABLE, problem)
