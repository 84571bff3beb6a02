"""Clients of `EvaluatorService`. A failed call raises `StatusError`."""

from typing import Any, Self

import grpc

from kernel_env import wire
from kernel_env.connection import Credentials, open_async_channel, open_channel, status_error
from kernel_env.v1.evaluator_pb2 import (
    DescribeTaskRequest,
    EvaluateRequest,
    GetCapabilitiesRequest,
    GetCapabilitiesResponse,
)
from kernel_env.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from kernel_env.v1.task_pb2 import TaskDescription
from kernel_env.v1.verdict_pb2 import Verdict

DEFAULT_ADDRESS = wire.host_and_port(wire.LOOPBACK, wire.EVALUATOR_PORT)


class _Client:
    _open_channel: Any

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        credentials: Credentials | None = None,
        *,
        timeout_s: float | None = None,
    ) -> None:
        self.address = address
        self._timeout_s = timeout_s
        self._channel = self._open_channel(address, credentials)
        self._stub = EvaluatorServiceStub(self._channel)


class EvaluatorClient(_Client):
    """The methods of `Evaluator`, for an evaluator at an address. They block, and threads may share one."""

    _open_channel = staticmethod(open_channel)

    def evaluate(self, request: EvaluateRequest) -> Verdict:
        return self._call(self._stub.Evaluate, request).verdict

    def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        return self._call(self._stub.DescribeTask, request).description

    def capabilities(self) -> GetCapabilitiesResponse:
        return self._call(self._stub.GetCapabilities, GetCapabilitiesRequest())

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: Any, request: object) -> Any:
        try:
            return method(request, timeout=self._timeout_s)
        except grpc.RpcError as error:
            raise status_error(error, self.address) from None


class AsyncEvaluatorClient(_Client):
    """An `Evaluator` at an address. Cancelling a call frees its work there."""

    _open_channel = staticmethod(open_async_channel)

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        return (await self._call(self._stub.Evaluate, request)).verdict

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        return (await self._call(self._stub.DescribeTask, request)).description

    async def capabilities(self) -> GetCapabilitiesResponse:
        return await self._call(self._stub.GetCapabilities, GetCapabilitiesRequest())

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: Any, request: object) -> Any:
        client = wire.current_client.get()
        metadata = ((wire.CLIENT_HEADER, client),) if client else None
        try:
            return await method(request, timeout=self._timeout_s, metadata=metadata)
        except grpc.RpcError as error:
            raise status_error(error, self.address) from None
