"""Clients of `EnvService`. They reconnect and retry by themselves, and a retry never plays a turn twice.

    with EnvClient("127.0.0.1:50051") as env:
        observation = env.reset(seed=0)
        while not observation.done:
            observation = env.step(observation, my_model(observation.text))

A call raises `StatusError` if it fails, or if a retryable fault outlasts `retry_for_s`. Left unset, that is
five minutes, or five seconds for an address that has never answered.
"""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, Self

import grpc

from kernel_env import wire
from kernel_env.connection import Credentials, open_async_channel, open_channel, status_error
from kernel_env.env_calls import Backoff, Player, RetryPolicy, SplitName, checked_size, split_named
from kernel_env.env_session import AsyncSession, Session
from kernel_env.task_choice import Difficulties, join_difficulties
from kernel_env.v1.env_pb2 import (
    DescribeEnvironmentRequest,
    DescribeEnvironmentResponse,
    EpisodeState,
    GetStateRequest,
    ListTasksRequest,
    Observation,
    RolloutRequest,
    TaskSummary,
)
from kernel_env.v1.env_pb2_grpc import EnvServiceStub

__all__ = ["AsyncEnvClient", "AsyncSession", "EnvClient", "Session"]

DEFAULT_ADDRESS = wire.host_and_port(wire.LOOPBACK, wire.ENV_PORT)
_PAGE_SIZE = 10_000


class _Client:
    _open_channel: Any

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        credentials: Credentials | None = None,
        *,
        retry_for_s: float | None = None,
    ) -> None:
        self.address = address
        self._credentials = credentials
        self._policy = RetryPolicy(retry_for_s)
        self._channel = self._open_channel(address, credentials)
        self._stub = EnvServiceStub(self._channel)

    def _open_session(self) -> Session:
        return Session(self.address, self._credentials, self._policy)

    def _unary(self, call: RolloutRequest) -> tuple[Any, object]:
        checked_size(call)
        return (self._stub.Reset, call.reset) if call.HasField("reset") else (self._stub.Step, call.step)


class EnvClient(_Client, Player[Observation]):
    """Blocks on each call. Threads may share one."""

    _open_channel = staticmethod(open_channel)

    def list_tasks(
        self, environment: str = "", *, split: SplitName = None, difficulty: Difficulties = ""
    ) -> list[TaskSummary]:
        """The environment's tasks, from every page."""
        request, tasks = _first_page(environment, split, difficulty), []
        while (page := self._call(self._stub.ListTasks, request)).next_page_token:
            tasks += page.tasks
            request.page_token = page.next_page_token
        return [*tasks, *page.tasks]

    def describe_environment(self, environment: str = "") -> DescribeEnvironmentResponse:
        """What judges its turns. `backends.judged_by` words the answer's `evaluator` for a person."""
        return self._call(self._stub.DescribeEnvironment, DescribeEnvironmentRequest(environment=environment))

    def get_state(self, episode_id: str) -> EpisodeState:
        """An episode so far, also after it has ended."""
        return self._call(self._stub.GetState, GetStateRequest(episode_id=episode_id)).state

    def session(self) -> Session:
        """One stream for many episodes, whose `reset` and `step` return futures. Use it in a `with`."""
        return self._open_session()

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _play(self, call: RolloutRequest) -> Observation:
        return self._call(*self._unary(call)).observation

    def _call(self, method: Any, request: object) -> Any:
        backoff = Backoff(self._policy)
        while True:
            try:
                response = method(request)
            except grpc.RpcError as error:
                time.sleep(backoff.pause_after(status_error(error, self.address)))
            else:
                self._policy.has_had_answer = True
                return response


class AsyncEnvClient(_Client, Player[Coroutine[Any, Any, Observation]]):
    """As `EnvClient`, awaited. Cancelling a step frees its work in the service."""

    _open_channel = staticmethod(open_async_channel)

    async def list_tasks(
        self, environment: str = "", *, split: SplitName = None, difficulty: Difficulties = ""
    ) -> list[TaskSummary]:
        request, tasks = _first_page(environment, split, difficulty), []
        while (page := await self._call(self._stub.ListTasks, request)).next_page_token:
            tasks += page.tasks
            request.page_token = page.next_page_token
        return [*tasks, *page.tasks]

    async def describe_environment(self, environment: str = "") -> DescribeEnvironmentResponse:
        request = DescribeEnvironmentRequest(environment=environment)
        return await self._call(self._stub.DescribeEnvironment, request)

    async def get_state(self, episode_id: str) -> EpisodeState:
        return (await self._call(self._stub.GetState, GetStateRequest(episode_id=episode_id))).state

    def session(self) -> AsyncSession:
        """One stream for many episodes, which is much quicker than a call each. Use it in an `async with`."""
        return AsyncSession(self._open_session())

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _play(self, call: RolloutRequest) -> Observation:
        return (await self._call(*self._unary(call))).observation

    async def _call(self, method: Any, request: object) -> Any:
        backoff = Backoff(self._policy)
        while True:
            try:
                response = await method(request)
            except grpc.RpcError as error:
                await asyncio.sleep(backoff.pause_after(status_error(error, self.address)))
            else:
                self._policy.has_had_answer = True
                return response


def _first_page(environment: str, split: SplitName, difficulty: Difficulties) -> ListTasksRequest:
    return ListTasksRequest(
        environment=environment,
        split=split_named(split),
        difficulty=join_difficulties(difficulty),
        page_size=_PAGE_SIZE,
    )
