"""Stands in front of any evaluator: checks requests, queues them fairly, and counts the outcomes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog
from grpc import StatusCode
from prometheus_client import Counter, Gauge, Histogram

from evaluator_service.fair_queue import FairQueue
from kernel_env.backends import backend_phrase
from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.precheck.rules import check_size
from kernel_env.v1.evaluator_pb2 import (
    BACKEND_UNSPECIFIED,
    Backend,
    DescribeTaskRequest,
    EvaluateRequest,
    GetCapabilitiesResponse,
)
from kernel_env.v1.task_pb2 import KernelTask, Precision, TaskDescription
from kernel_env.v1.verdict_pb2 import Baseline, Policy, Stage, Verdict
from kernel_env.verdicts import MAX_CODE_BYTES, MAX_MODULES_BYTES, stage_name, wrong_for_kernelbench_too
from kernel_env.wire import MAX_QUEUE, current_client

# With the limits on source and code, this bounds the memory that a full queue holds.
_MAX_TASK_ID_BYTES = 4096
_RESIZE_EVERY_S = 0.25
_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)

_VERDICTS = Counter("kernel_env_verdicts", "Verdicts given.", ["stage"])
_BY_STAGE = {stage: _VERDICTS.labels(stage_name(stage)) for stage in Stage.values() if stage}
_FAILURES = Counter("kernel_env_evaluation_failures", "Evaluations that ended in a status.", ["code"])
_QUEUE_WAIT = Histogram(
    "kernel_env_queue_wait_seconds", "A verdict's wait for a worker or a GPU.", buckets=_BUCKETS_S
)
_DURATION = Histogram("kernel_env_evaluation_seconds", "From request to verdict.", buckets=_BUCKETS_S)
_WAITING = Gauge("kernel_env_evaluations_waiting", "Evaluations in the queue.")
_RUNNING = Gauge("kernel_env_evaluations_running", "Evaluations at work.")

log = structlog.get_logger()


class _Admission:
    def __init__(self, evaluator: Evaluator, max_queue: int) -> None:
        self._evaluator = evaluator
        self._backend = BACKEND_UNSPECIFIED
        self._evaluations = FairQueue(1, max_queue)
        # A queue of their own, so that a reset, which needs a description, does not wait behind every step.
        self._descriptions = FairQueue(1, max_queue)
        _WAITING.set_function(lambda: self._evaluations.waiting)
        _RUNNING.set_function(lambda: self._evaluations.running)

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        try:
            await self._check_backend(request.required_backend)
            verdict = _check(request) or await self._evaluate_in_turn(request)
        except StatusError as error:
            _FAILURES.labels(error.code.name).inc()
            raise
        if verdict.refusal:
            _FAILURES.labels(StatusCode.FAILED_PRECONDITION.name).inc()
        else:
            _BY_STAGE[verdict.stage].inc()
        _QUEUE_WAIT.observe(verdict.timings.queue_wait_s)
        _DURATION.observe(verdict.timings.total_s)
        return verdict

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        await self._check_backend(request.required_backend)
        _check_task(request.task)
        await self._descriptions.acquire(current_client.get())
        try:
            return await self._evaluator.describe_task(request)
        finally:
            self._descriptions.release()

    async def capabilities(self) -> GetCapabilitiesResponse:
        return await self._evaluator.capabilities()

    async def resize(self) -> None:
        with suppress(StatusError):
            # Keep one slot even if the evaluator has none, so that calls get its error and do not hang.
            slots = max(1, (await self.capabilities()).concurrency)
            self._evaluations.resize(slots)
            self._descriptions.resize(slots)

    async def follow_capacity(self) -> None:
        while True:
            await asyncio.sleep(_RESIZE_EVERY_S)
            await self.resize()

    async def _check_backend(self, required: Backend.ValueType) -> None:
        if not required:
            return
        # An evaluator keeps its back end for life, so it is asked once.
        self._backend = self._backend or (await self.capabilities()).backend
        if required != self._backend:
            raise StatusError(
                StatusCode.UNAVAILABLE,
                f"the call needs {backend_phrase(required)}, "
                f"and this evaluator judges with {backend_phrase(self._backend)}",
            )

    async def _evaluate_in_turn(self, request: EvaluateRequest) -> Verdict:
        arrived = time.monotonic()
        await self._evaluations.acquire(current_client.get())
        waited_s = time.monotonic() - arrived
        try:
            verdict = await self._evaluator.evaluate(request)
        finally:
            self._evaluations.release()
        verdict.timings.queue_wait_s += waited_s
        verdict.timings.total_s += waited_s
        log.debug("verdict", task_id=request.task.id, stage=stage_name(verdict.stage), gpu_id=verdict.gpu_id)
        return verdict


@asynccontextmanager
async def admitted(evaluator: Evaluator, max_queue: int = MAX_QUEUE) -> AsyncIterator[Evaluator]:
    """Yields the evaluator behind a fair queue, which lets in as many calls at once as its `concurrency`.

    Requests are checked here and nowhere else. A cancelled call frees its place.
    """
    admission = _Admission(evaluator, max_queue)
    await admission.resize()
    follower = asyncio.create_task(admission.follow_capacity())
    try:
        yield admission
    finally:
        follower.cancel()


def _check(request: EvaluateRequest) -> Verdict | None:
    """Raises for a malformed request, and gives a verdict for code that is empty or too long."""
    _check_task(request.task)
    if request.policy not in Policy.values():
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"unknown policy {request.policy}")
    if request.baseline not in Baseline.values():
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"unknown baseline {request.baseline}")
    if request.kernelbench and (request.compile_only or request.task.backward):
        message = "KernelBench runs the forward pass, so its terms go with neither compile_only nor backward"
        raise StatusError(StatusCode.INVALID_ARGUMENT, message)
    verdict = check_size(request.code)
    return wrong_for_kernelbench_too(verdict) if verdict and request.kernelbench else verdict


def _check_task(task: KernelTask) -> None:
    if sum(len(name) + len(text.encode()) for name, text in task.modules.items()) > MAX_MODULES_BYTES:
        message = f"the task's modules are over {MAX_MODULES_BYTES // 1024} KiB in all"
        raise StatusError(StatusCode.INVALID_ARGUMENT, message)
    if task.precision not in Precision.values():
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"unknown precision {task.precision}")
    own_bytes = task.ByteSize() - KernelTask(modules=task.modules).ByteSize()
    if len(task.source.encode()) > MAX_CODE_BYTES or own_bytes > MAX_CODE_BYTES + _MAX_TASK_ID_BYTES:
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"the task is over {MAX_CODE_BYTES // 1024} KiB")
    if not task.source.strip():
        raise StatusError(
            StatusCode.INVALID_ARGUMENT, "task.source is empty: each request brings its task's Python"
        )
