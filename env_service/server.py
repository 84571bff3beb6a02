"""Serves `EnvService`."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import grpc
import structlog

from env_service.episodes import Episodes
from env_service.event_log import EventLog
from env_service.options import EnvOptions
from env_service.registry import build_environments
from env_service.rollout import RolloutStream
from env_service.store import Store
from kernel_env.errors import SetupError, StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.server.serving import ServerOptions, serving
from kernel_env.v1 import env_pb2 as pb
from kernel_env.v1.env_pb2_grpc import EnvServiceServicer, add_EnvServiceServicer_to_server

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["EnvService"].full_name
_TIDY_EVERY_S = 30.0
_DAY_S = 86_400

log = structlog.get_logger()


class EnvServicer(EnvServiceServicer):
    """Hands each gRPC call to `Episodes`."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self._streams: set[RolloutStream] = set()
        self._draining = False

    async def ListTasks(self, request: pb.ListTasksRequest, context: object) -> pb.ListTasksResponse:
        return self._episodes.list_tasks(request)

    async def DescribeEnvironment(
        self, request: pb.DescribeEnvironmentRequest, context: object
    ) -> pb.DescribeEnvironmentResponse:
        return await self._episodes.describe_environment(request.environment)

    async def Reset(self, request: pb.ResetRequest, context: object) -> pb.ResetResponse:
        return pb.ResetResponse(observation=await self._episodes.reset(request))

    async def Step(self, request: pb.StepRequest, context: object) -> pb.StepResponse:
        return pb.StepResponse(observation=await self._episodes.step(request))

    async def GetState(self, request: pb.GetStateRequest, context: object) -> pb.GetStateResponse:
        return pb.GetStateResponse(state=await self._episodes.state(request.episode_id))

    async def Rollout(  # type: ignore[override]
        self, requests: AsyncIterator[pb.RolloutRequest], context: grpc.aio.ServicerContext
    ) -> None:
        stream = RolloutStream(self._episodes, requests)
        self._streams.add(stream)
        if self._draining:
            stream.drain()
        try:
            async for message in stream.answers():
                await context.write(message)
        finally:
            self._streams.remove(stream)
            stream.close()

    def drain(self) -> None:
        """Ends each stream once its calls are answered. An open one would keep the server from stopping."""
        self._draining = True
        for stream in self._streams:
            stream.drain()


@asynccontextmanager
async def serve_env(
    evaluator: Evaluator | None, options: EnvOptions | None = None, listen: ServerOptions | None = None
) -> AsyncIterator[str]:
    """Yields the address that clients connect to. On exit it answers the calls under way, then stops.

    Raises `SetupError` for options that it can't use.
    """
    options = options or EnvOptions()
    async with AsyncExitStack() as stack:
        episodes = _open_episodes(stack, evaluator, options)
        stack.callback(asyncio.create_task(_tidy(episodes, options)).cancel)
        servicer = EnvServicer(episodes)
        add = partial(add_EnvServiceServicer_to_server, servicer)
        address = await stack.enter_async_context(serving(SERVICE_NAME, add, listen or ServerOptions()))
        stack.callback(servicer.drain)
        yield address


def _open_episodes(stack: AsyncExitStack, evaluator: Evaluator | None, options: EnvOptions) -> Episodes:
    try:
        environments = build_environments(options, evaluator)
        for environment in environments:
            stack.push_async_callback(environment.close)
        events = EventLog(options.event_log) if options.event_log else None
        if events:
            stack.callback(events.close)
        store = Store(options.store)
        stack.push_async_callback(store.close)
        return Episodes(environments, store, events, options)
    except ValueError as error:
        raise SetupError(str(error)) from error
    except StatusError as error:
        raise SetupError(error.message) from error


async def _tidy(episodes: Episodes, options: EnvOptions) -> None:
    while True:
        episodes.open.drop_idle()
        if options.keep_days is not None:
            try:
                await episodes.open.delete_unused(since=time.time() - options.keep_days * _DAY_S)
            except StatusError as error:
                log.error("deleting_old_episodes_failed", error=error.message)
        await asyncio.sleep(min(options.idle_s, _TIDY_EVERY_S))
