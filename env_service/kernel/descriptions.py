"""What the evaluator has said about tasks. Each question is asked once."""

import asyncio

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.v1.evaluator_pb2 import Backend, DescribeTaskRequest
from kernel_env.v1.task_pb2 import KernelTask, TaskDescription

# A task's id, the back end, and whether to audit it. A GPU may take over from the interpreter.
_Question = tuple[str, Backend.ValueType, bool]


class Descriptions:
    """A fault is raised and not remembered, so that it says nothing about a task."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._answers: dict[_Question, TaskDescription] = {}
        self._asking: dict[_Question, asyncio.Task[TaskDescription]] = {}

    async def describe(self, task: KernelTask, backend: Backend.ValueType, *, audit: bool) -> TaskDescription:
        """A broken task is described as not runnable. Without `audit`, the task need not be run."""
        audit = audit or (task.id, backend, True) in self._answers
        question = (task.id, backend, audit)
        if question in self._answers:
            return self._answers[question]
        if question not in self._asking:
            request = DescribeTaskRequest(task=task, skip_audit=not audit)
            asking = self._asking[question] = asyncio.create_task(self._ask(question, request))
            # A fault is not worth asyncio's warning when every reset that asked has been cancelled.
            asking.add_done_callback(lambda asked: asked.cancelled() or asked.exception())
        # Other resets may be waiting for the same answer.
        return await asyncio.shield(self._asking[question])

    def close(self) -> None:
        for asking in self._asking.values():
            asking.cancel()

    async def _ask(self, question: _Question, request: DescribeTaskRequest) -> TaskDescription:
        try:
            self._answers[question] = await self._evaluator.describe_task(request)
        except StatusError as error:
            if error.code is not StatusCode.FAILED_PRECONDITION:
                raise
            self._answers[question] = TaskDescription(runnable=False, reason=error.message)
        finally:
            del self._asking[question]
        return self._answers[question]
