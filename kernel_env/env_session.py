"""The client's end of the Rollout stream, which carries many episodes at once."""

import asyncio
import heapq
import itertools
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import grpc

from kernel_env.connection import Credentials, open_channel, status_error
from kernel_env.env_calls import Backoff, Player, RetryPolicy, checked_size
from kernel_env.errors import StatusError
from kernel_env.v1.env_pb2 import Observation, RolloutRequest, RolloutResponse
from kernel_env.v1.env_pb2_grpc import EnvServiceStub

_BATCH_BYTES = 256 * 1024
_CODES = {code.value[0]: code for code in grpc.StatusCode}


@dataclass(slots=True)
class _Call:
    request: RolloutRequest
    size: int
    backoff: Backoff
    future: Future[Observation] = field(default_factory=Future)

    def finish(self, result: Observation | StatusError) -> None:
        with suppress(InvalidStateError):  # The caller has cancelled it.
            if isinstance(result, StatusError):
                self.future.set_exception(result)
            else:
                self.future.set_result(result)


class Session(Player[Future[Observation]]):
    """`reset` and `step` return a future at once. Threads may share a session.

    If the stream breaks, it opens another and sends the unanswered calls again.
    """

    def __init__(self, address: str, credentials: Credentials | None, policy: RetryPolicy) -> None:
        self._address = address
        self._policy = policy
        self._channel = open_channel(address, credentials)
        self._ids = itertools.count(1)
        # Guards the fields below it.
        self._changed = threading.Condition()
        # A heap of (when to send, request id, call).
        self._unsent: list[tuple[float, int, _Call]] = []
        # The calls under way on the current stream. Each stream has a dict of its own.
        self._sent: dict[int, _Call] = {}
        self._closed = False
        self._reader = threading.Thread(target=self._run, name="env-session", daemon=True)
        self._reader.start()

    def close(self) -> None:
        """Calls still unanswered fail with CANCELLED."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        # In a thread, which Ctrl-C can't interrupt: a half-closed channel hangs the process at its exit.
        closing = threading.Thread(target=self._channel.close)
        closing.start()
        closing.join()
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _play(self, call: RolloutRequest) -> Future[Observation]:
        entry = _Call(call, 0, Backoff(self._policy))
        try:
            entry.size = checked_size(call)
        except StatusError as error:
            entry.finish(error)
        else:
            call.request_id = next(self._ids)
            self._send_after(0.0, entry)
        return entry.future

    def _send_after(self, pause_s: float, call: _Call) -> None:
        with self._changed:
            if not self._closed:
                heapq.heappush(self._unsent, (time.monotonic() + pause_s, call.request.request_id, call))
                self._changed.notify_all()
                return
        call.finish(_closed_error())

    def _run(self) -> None:
        while self._wait_until_due(self._sent):
            fault = self._read_stream()
            with self._changed:
                unanswered, self._sent = list(self._sent.values()), {}
                # If the stream never opened, the due calls were never sent. They must count this fault too.
                unanswered += self._take_due(until_bytes=None)
                self._changed.notify_all()
            for call in unanswered:
                self._retry(call, _closed_error() if self._closed else fault)
        for _, _, call in self._unsent:
            call.finish(_closed_error())

    def _read_stream(self) -> StatusError:
        """Opens a stream, hands out its answers, and says why it ended."""
        try:
            for message in EnvServiceStub(self._channel).Rollout(self._messages(self._sent)):
                self._policy.has_had_answer = True
                for response in (message, *message.more):
                    self._answer(response)
        except grpc.RpcError as error:
            return status_error(error, self._address)
        except ValueError:  # What gRPC raises on a closed channel.
            if not self._closed:
                raise
        return StatusError(grpc.StatusCode.UNAVAILABLE, f"{self._address} ended the stream")

    def _messages(self, sent: dict[int, _Call]) -> Iterator[RolloutRequest]:
        """Runs on a thread of gRPC's, which may outlive its stream."""
        while True:
            with self._changed:
                if not self._wait_until_due(sent):
                    return
                calls = self._take_due(until_bytes=_BATCH_BYTES)
                sent.update((call.request.request_id, call) for call in calls)
            if calls:
                message = RolloutRequest(accepts_more=True, more=[call.request for call in calls[1:]])
                message.MergeFrom(calls[0].request)
                yield message

    def _wait_until_due(self, sent: dict[int, _Call]) -> bool:
        """False once the session is closed, or `sent` belongs to a stream that has ended."""
        with self._changed:
            while not self._closed and sent is self._sent:
                wait_s = self._unsent[0][0] - time.monotonic() if self._unsent else None
                if wait_s is not None and wait_s <= 0:
                    return True
                self._changed.wait(wait_s)
            return False

    def _take_due(self, until_bytes: int | None) -> list[_Call]:
        calls: list[_Call] = []
        now, size = time.monotonic(), 0
        while self._unsent and self._unsent[0][0] <= now:
            size += self._unsent[0][2].size
            if calls and until_bytes is not None and size > until_bytes:
                break
            call = heapq.heappop(self._unsent)[2]
            if not call.future.cancelled():
                calls.append(call)
        return calls

    def _answer(self, response: RolloutResponse) -> None:
        with self._changed:
            call = self._sent.pop(response.request_id)
        if response.HasField("error"):
            self._retry(call, StatusError(_CODES[response.error.code], response.error.message))
        else:
            # A copy, or whoever keeps one observation would keep its whole message alive.
            observation = Observation()
            observation.CopyFrom(response.observation)
            call.finish(observation)

    def _retry(self, call: _Call, error: StatusError) -> None:
        try:
            self._send_after(call.backoff.pause_after(error), call)
        except StatusError:
            call.finish(StatusError(error.code, error.message))


class AsyncSession(Player[Coroutine[Any, Any, Observation]]):
    """A `Session` whose `reset` and `step` are awaited, by any number of tasks at once."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def close(self) -> None:
        await asyncio.to_thread(self._session.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _play(self, call: RolloutRequest) -> Observation:
        return await asyncio.wrap_future(self._session._play(call))


def _closed_error() -> StatusError:
    return StatusError(grpc.StatusCode.CANCELLED, "the session is closed")
