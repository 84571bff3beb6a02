"""What every evaluator offers, whether it is real, mocked, remote or a pool of others."""

from typing import Protocol

from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest, GetCapabilitiesResponse
from kernel_env.v1.task_pb2 import TaskDescription
from kernel_env.v1.verdict_pb2 import Verdict


class Evaluator(Protocol):
    """Each method raises `StatusError` with the codes that evaluator.proto lists."""

    async def evaluate(self, request: EvaluateRequest) -> Verdict: ...

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription: ...

    async def capabilities(self) -> GetCapabilitiesResponse: ...
