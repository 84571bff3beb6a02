"""Asks an evaluator for verdicts and for their tasks' audits, and waits out its passing faults."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass

from grpc import StatusCode

from kernel_env.env_calls import Backoff, RetryPolicy
from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator, require_kernelbench
from kernel_env.server.shared_work import SharedWork
from kernel_env.task_text import task_digest
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.task_pb2 import Finding, KernelTask
from kernel_env.v1.verdict_pb2 import KernelBenchResult, Verdict
from kernel_env_cli.evaluate.flaws import why_no_verdict

# Time for an evaluator to restart.
_PATIENCE_S = 30.0
_FULL_QUEUE_PAUSE_S = 1.0


@dataclass(frozen=True)
class Answer:
    """What became of one candidate."""

    # A string says why there is no verdict.
    result: Verdict | str
    # What the audit found in its task.
    findings: Sequence[Finding] = ()
    # Under --protocol kernelbench, also where our own judge gives no verdict.
    kernelbench: KernelBenchResult | None = None


class VerdictRequests:
    """Gets verdicts, any number at once. Each task is audited once, unless `audit` is False."""

    def __init__(self, evaluator: Evaluator, audit: bool) -> None:
        self._evaluator = evaluator
        self._audit = audit
        self._findings: dict[Hashable, Sequence[Finding]] = {}
        self._auditing: SharedWork[Sequence[Finding]] = SharedWork()
        self._gave_up = False

    async def answer(self, request: EvaluateRequest) -> Answer:
        """Raises `StatusError` if the evaluator gives no verdict, or no audit to go with it."""
        task = request.task
        findings = self._findings.get(_key(task)) if self._audit else ()
        if findings and not request.kernelbench and (refusal := why_no_verdict(task.id, findings)):
            return Answer(refusal, findings)
        # Not after the audit but beside it: the CPUs record and compile while the GPU runs the task.
        verdict = asyncio.create_task(self._retrying(lambda: self._evaluator.evaluate(request)))
        try:
            if findings is None:
                findings = await self._auditing.result(_key(task), lambda: self._audit_task(task))
            refusal = why_no_verdict(task.id, findings)
            if not request.kernelbench:
                return Answer(refusal or await verdict, findings)
            require_kernelbench(both := await verdict)
            return Answer(refusal or both.refusal or both, findings, both.kernelbench)
        finally:
            verdict.cancel()
            await asyncio.gather(verdict, return_exceptions=True)

    async def _audit_task(self, task: KernelTask) -> Sequence[Finding]:
        request = DescribeTaskRequest(task=task, skip_native_timing=True)
        description = await self._retrying(lambda: self._evaluator.describe_task(request))
        self._findings[_key(task)] = description.audit.findings
        return description.audit.findings

    async def _retrying[T](self, call: Callable[[], Awaitable[T]]) -> T:
        """Once one call has waited in vain for a lost evaluator, later ones don't wait, until it answers."""
        backoff = Backoff(RetryPolicy(0 if self._gave_up else _PATIENCE_S))
        while True:
            try:
                result = await call()
            except StatusError as error:
                await asyncio.sleep(self._pause_s(backoff, error))
            else:
                self._gave_up = False
                return result

    def _pause_s(self, backoff: Backoff, error: StatusError) -> float:
        if error.code is StatusCode.RESOURCE_EXHAUSTED:
            # A full queue is no fault, so it is waited out for as long as it takes.
            return _FULL_QUEUE_PAUSE_S
        try:
            return backoff.pause_after(error)
        except StatusError:
            self._gave_up |= error.retryable
            raise


def _key(task: KernelTask) -> Hashable:
    """All that an audit depends on."""
    return task_digest(task), task.precision, task.backward
