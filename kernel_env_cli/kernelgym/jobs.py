"""Judges submissions, and keeps their results by task id.

KernelGYM's client gives a penalty for whatever is not a verdict, unless it is told 503 or "processing". So
a fault of ours never ends a job. The job tries again, for as long as somebody keeps asking about it.
"""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog
from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.server.guard import as_status
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.wire import MAX_QUEUE
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests
from kernel_env_cli.kernelgym.protocol import Result, Submission, TaskStatus, judged, not_judged

MAX_RESULTS = 16_384
RETRY_PAUSE_S = 1.0
# A job that is held up by a fault is dropped once nobody has asked about it for this long.
ABANDONED_AFTER_S = 300.0
# With these, the evaluator would answer the same however often it is asked.
_FINAL_CODES = (StatusCode.INVALID_ARGUMENT, StatusCode.FAILED_PRECONDITION, StatusCode.UNIMPLEMENTED)
_MAX_SETTINGS_LOGGED = 256
_STOPPING = "the server is stopping"

log = structlog.get_logger()


@dataclass
class _Job:
    # Of the request, which tells a client's retry from another submission with the same id.
    digest: bytes
    result: Result | None = None
    # The latest fault, while there is no result.
    fault: str = ""
    # Set when a try ends, with a result or with a fault.
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    asked_at: float = field(default_factory=time.monotonic)


class Jobs:
    """The submissions that are being judged, and the latest finished ones."""

    def __init__(
        self, verdicts: VerdictRequests, template: EvaluateRequest, known_tasks: Iterable[KernelTask] = ()
    ) -> None:
        """`template` is merged into each request. The evaluator has loaded `known_tasks`."""
        self._verdicts = verdicts
        self._template = template
        # A submission has only a source. The loaded task adds the modules beside it, and the id by which the
        # evaluator knows that it may run `torch.compile` on it.
        self._known_tasks = _by_source(known_tasks)
        self._running: dict[str, _Job] = {}
        self._finished: OrderedDict[str, _Job] = OrderedDict()
        self._workers: set[asyncio.Task[None]] = set()
        self._logged_settings: set[str] = set()
        self._stopping = False
        self.total_finished = 0

    @property
    def running(self) -> int:
        """How many have no result yet."""
        return len(self._running)

    async def submit(self, submission: Submission) -> Result:
        """Waits for the result. Raises `StatusError` if a fault holds the job up; the job then goes on."""
        job = self._job_for(submission)
        job.asked_at = time.monotonic()
        if job.result is None:
            job.tried.clear()
            await job.tried.wait()
        if job.result is None:
            job.asked_at = time.monotonic()
            raise StatusError(StatusCode.UNAVAILABLE, job.fault or _STOPPING)
        return job.result

    def status(self, task_id: str) -> TaskStatus:
        """NOT_FOUND for an unknown id."""
        if job := self._running.get(task_id):
            job.asked_at = time.monotonic()
            return TaskStatus(task_id=task_id, status="processing")
        result = self.result(task_id)
        return TaskStatus(task_id=task_id, status=result.status, error_message=result.error_message)

    def result(self, task_id: str) -> Result:
        """NOT_FOUND until there is one."""
        job = self._finished.get(task_id)
        if job is None or job.result is None:
            raise StatusError(StatusCode.NOT_FOUND, f"no result for the task {task_id[:100]!r}")
        return job.result

    def stop(self) -> None:
        """Ends all work, and tells whoever waits to try again."""
        self._stopping = True
        for worker in self._workers:
            worker.cancel()
        for job in self._running.values():
            job.tried.set()

    def _job_for(self, submission: Submission) -> _Job:
        if self._stopping:
            raise StatusError(StatusCode.UNAVAILABLE, _STOPPING)
        task_id, request = submission.task_id, self._request(submission)
        digest = hashlib.sha256(request.SerializeToString(deterministic=True)).digest()
        if job := self._running.get(task_id):
            if job.digest != digest:
                raise StatusError(StatusCode.ALREADY_EXISTS, f"other code is being judged as {task_id!r}")
            return job
        if (job := self._finished.get(task_id)) and job.digest == digest and not submission.force_refresh:
            return job
        if self.running >= MAX_QUEUE:
            raise StatusError(StatusCode.RESOURCE_EXHAUSTED, f"{MAX_QUEUE:,} tasks are waiting already")
        self._finished.pop(task_id, None)
        job = self._running[task_id] = _Job(digest)
        worker = asyncio.create_task(self._work(job, task_id, request, self._not_applied(submission)))
        self._workers.add(worker)
        worker.add_done_callback(self._workers.discard)
        return job

    def _request(self, submission: Submission) -> EvaluateRequest:
        source = submission.task_source
        task = self._known_tasks.get(source, KernelTask(id="reference_code", source=source))
        request = EvaluateRequest(task=task, code=submission.code)
        request.MergeFrom(self._template)
        request.baseline = submission.baseline(self._template.baseline)
        return request

    def _not_applied(self, submission: Submission) -> list[str]:
        names = submission.settings_not_applied()
        if (new := set(names) - self._logged_settings) and len(self._logged_settings) < _MAX_SETTINGS_LOGGED:
            self._logged_settings |= new
            log.warning("settings_not_applied", names=sorted(new))
        return names

    async def _work(self, job: _Job, task_id: str, request: EvaluateRequest, not_applied: list[str]) -> None:
        while (result := await self._try(job, task_id, request)) is None:
            job.tried.set()
            # A caller that was waiting wakes during this pause, and so counts as having just asked.
            await asyncio.sleep(RETRY_PAUSE_S)
            if time.monotonic() - job.asked_at > ABANDONED_AFTER_S:
                del self._running[task_id]
                return
        result.metadata.settings_not_applied = not_applied
        job.result = result
        job.tried.set()
        self._finished[task_id] = self._running.pop(task_id)
        self.total_finished += 1
        if len(self._finished) > MAX_RESULTS:
            self._finished.popitem(last=False)

    async def _try(self, job: _Job, task_id: str, request: EvaluateRequest) -> Result | None:
        """None after a fault of ours, which is then noted in the job."""
        try:
            answer = (await self._verdicts.answer(request)).result
        except Exception as error:  # noqa: BLE001
            fault = as_status(error)
            if fault.code not in _FINAL_CODES:
                if not job.fault:
                    log.warning("held_up", task_id=task_id, why=str(fault))
                job.fault = str(fault)
                return None
            answer = f"no verdict: {fault.message}"
        if isinstance(answer, str):
            log.warning("no_verdict", task_id=task_id, why=answer)
            return not_judged(task_id, answer)
        return judged(task_id, answer, request.baseline)


def _by_source(tasks: Iterable[KernelTask]) -> dict[str, KernelTask]:
    """Leaves out a source that tasks with different modules share, since it does not say which is meant."""
    found: dict[str, KernelTask] = {}
    unclear = {task.source for task in tasks if found.setdefault(task.source, task).modules != task.modules}
    return {source: task for source, task in found.items() if source not in unclear}
