"""The service's end of one Rollout stream."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator

import grpc

from env_service.episodes import Episodes
from kernel_env.errors import StatusError
from kernel_env.server.guard import as_status
from kernel_env.v1.env_pb2 import RolloutError, RolloutRequest, RolloutResponse

# Past either, the stream is not read until answers have gone out, so a client is slowed and not refused.
MAX_STREAM_CALLS = 4096
MAX_STREAM_BYTES = 128 * 1024 * 1024
_BATCH_BYTES = 512 * 1024


class RolloutStream:
    def __init__(self, episodes: Episodes, requests: AsyncIterator[RolloutRequest]) -> None:
        self._episodes = episodes
        self._calls: set[asyncio.Task[None]] = set()
        # Each answer, with the size of its request.
        self._ready: deque[tuple[RolloutResponse, int]] = deque()
        self._unanswered = 0
        self._unanswered_bytes = 0
        self._may_batch = False
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()
        self._reader = asyncio.create_task(self._read(requests))
        self._reader.add_done_callback(lambda _: self._has_news.set())

    def drain(self) -> None:
        """Takes no more calls. The stream ends when those under way are answered."""
        self._reader.cancel()

    async def answers(self) -> AsyncIterator[RolloutResponse]:
        while self._unanswered or not self._reader.done():
            await self._has_news.wait()
            self._has_news.clear()
            while self._ready:
                yield self._next_message()
        if self._reader.cancelled():
            raise StatusError(grpc.StatusCode.UNAVAILABLE, "the env service is stopping")
        self._reader.result()

    def close(self) -> None:
        """Frees the work of the calls that nobody waits for any more."""
        for task in (self._reader, *self._calls):
            task.cancel()

    async def _read(self, requests: AsyncIterator[RolloutRequest]) -> None:
        async for message in requests:
            self._may_batch |= message.accepts_more
            for request in itertools.chain([message], message.more):
                while self._unanswered >= MAX_STREAM_CALLS or self._unanswered_bytes >= MAX_STREAM_BYTES:
                    self._has_room.clear()
                    await self._has_room.wait()
                size = request.step.ByteSize() + request.reset.ByteSize()
                self._unanswered += 1
                self._unanswered_bytes += size
                task = asyncio.create_task(self._answer(request, size))
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)

    async def _answer(self, request: RolloutRequest, size: int) -> None:
        response = RolloutResponse(request_id=request.request_id)
        try:
            match request.WhichOneof("call"):
                case "step":
                    response.observation.CopyFrom(await self._episodes.step(request.step))
                case "reset":
                    response.observation.CopyFrom(await self._episodes.reset(request.reset))
                case _:
                    raise StatusError(grpc.StatusCode.INVALID_ARGUMENT, "the request has no reset or step")
        except Exception as error:  # noqa: BLE001 - one call's failure must not end the others' stream
            response.error.CopyFrom(_in_band(error))
        self._ready.append((response, size))
        self._has_news.set()

    def _next_message(self) -> RolloutResponse:
        message = self._take()
        size = message.ByteSize() if self._may_batch else _BATCH_BYTES
        while self._ready and size < _BATCH_BYTES:
            response = self._take()
            size += response.ByteSize()
            message.more.append(response)
        self._has_room.set()
        return message

    def _take(self) -> RolloutResponse:
        response, request_size = self._ready.popleft()
        self._unanswered -= 1
        self._unanswered_bytes -= request_size
        return response


def _in_band(error: Exception) -> RolloutError:
    status = as_status(error)
    return RolloutError(code=status.code.value[0], message=status.message)
