"""What the evaluator has said about tasks and about itself. Each question is asked once."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, GetCapabilitiesResponse
from kernel_env.v1.task_pb2 import KernelTask, TaskDescription

_Answer = TypeVar("_Answer")


class Descriptions:
    """A fault is raised and not remembered, so that it says nothing about a task."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._answers: dict[Hashable, Any] = {}
        self._asking: dict[Hashable, asyncio.Task[Any]] = {}

    async def capabilities(self) -> GetCapabilitiesResponse:
        return await self._once("capabilities", self._evaluator.capabilities)

    async def describe(self, task: KernelTask, *, audit: bool) -> TaskDescription:
        """A broken task is described as not runnable. Without `audit`, the task need not be run."""
        audit = audit or (task.id, True) in self._answers
        return await self._once((task.id, audit), lambda: self._ask(task, audit))

    def close(self) -> None:
        for question in self._asking.values():
            question.cancel()

    async def _ask(self, task: KernelTask, audit: bool) -> TaskDescription:
        try:
            return await self._evaluator.describe_task(DescribeTaskRequest(task=task, skip_audit=not audit))
        except StatusError as error:
            if error.code is not StatusCode.FAILED_PRECONDITION:
                raise
            return TaskDescription(runnable=False, reason=error.message)

    async def _once(self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, _Answer]]) -> _Answer:
        if key in self._answers:
            return self._answers[key]
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._find_out(key, ask))
            # A fault is not worth asyncio's warning when every reset that asked has been cancelled.
            self._asking[key].add_done_callback(lambda question: question.cancelled() or question.exception())
        # Other resets may be waiting for the same answer.
        return await asyncio.shield(self._asking[key])

    async def _find_out(self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, _Answer]]) -> _Answer:
        try:
            self._answers[key] = await ask()
            return self._answers[key]
        finally:
            del self._asking[key]
