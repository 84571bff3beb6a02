"""What every evaluator offers, whether it is real, mocked, remote or a pool of others."""

from typing import Protocol

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest, GetCapabilitiesResponse
from kernel_env.v1.task_pb2 import TaskDescription
from kernel_env.v1.verdict_pb2 import Verdict


class Evaluator(Protocol):
    """Each method raises `StatusError` with the codes that evaluator.proto lists."""

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        """Judges one candidate. A bad kernel is a verdict, not an error."""

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        """A task's shapes, whether it can run here, and its audit."""

    async def capabilities(self) -> GetCapabilitiesResponse:
        """What it judges with, and how many candidates it takes at once."""


def require_kernelbench(verdict: Verdict) -> None:
    """An older evaluator ignores the request for that result, which must not read as a wrong kernel."""
    if not verdict.HasField("kernelbench"):
        message = "the evaluator gave no result on KernelBench's terms: upgrade it"
        raise StatusError(StatusCode.UNIMPLEMENTED, message)
