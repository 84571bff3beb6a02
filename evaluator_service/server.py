"""Serves any `Evaluator` as `EvaluatorService`."""

from contextlib import AbstractAsyncContextManager
from functools import partial

from kernel_env.evaluator import Evaluator
from kernel_env.server.serving import ServerOptions, serving
from kernel_env.v1 import evaluator_pb2 as pb
from kernel_env.v1.evaluator_pb2_grpc import EvaluatorServiceServicer, add_EvaluatorServiceServicer_to_server

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["EvaluatorService"].full_name


class _Servicer(EvaluatorServiceServicer):
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    async def Evaluate(self, request: pb.EvaluateRequest, context: object) -> pb.EvaluateResponse:
        return pb.EvaluateResponse(verdict=await self._evaluator.evaluate(request))

    async def DescribeTask(self, request: pb.DescribeTaskRequest, context: object) -> pb.DescribeTaskResponse:
        return pb.DescribeTaskResponse(description=await self._evaluator.describe_task(request))

    async def GetCapabilities(
        self, request: pb.GetCapabilitiesRequest, context: object
    ) -> pb.GetCapabilitiesResponse:
        return await self._evaluator.capabilities()


def serve_evaluator(evaluator: Evaluator, options: ServerOptions) -> AbstractAsyncContextManager[str]:
    """Yields the address that it serves on."""
    return serving(
        SERVICE_NAME, partial(add_EvaluatorServiceServicer_to_server, _Servicer(evaluator)), options
    )
