"""Several evaluators as one: work goes to the least busy, and moves on when that one fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Self, TypeVar

import structlog
from grpc import StatusCode

from kernel_env.connection import Credentials
from kernel_env.errors import StatusError
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.v1.evaluator_pb2 import (
    BACKEND_MOCK,
    DescribeTaskRequest,
    EvaluateRequest,
    GetCapabilitiesResponse,
)
from kernel_env.v1.task_pb2 import TaskDescription
from kernel_env.v1.verdict_pb2 import Verdict

# A candidate that brings an evaluator down must not get to try them all.
MAX_ATTEMPTS = 3
_PROBE_EVERY_S = 0.5
_PROBE_TIMEOUT_S = 10.0
# One that fails at once always looks idle, and would draw all the work.
_SHUN_S = 0.5
# The last three are how a call ends on a server that is stopping or has lost its connection.
_NOT_THE_REQUESTS_FAULT = {
    StatusCode.UNAVAILABLE,
    StatusCode.RESOURCE_EXHAUSTED,
    StatusCode.CANCELLED,
    StatusCode.INTERNAL,
    StatusCode.UNKNOWN,
}

Answer = TypeVar("Answer")
log = structlog.get_logger()


class _Member:
    def __init__(self, client: AsyncEvaluatorClient) -> None:
        self.client = client
        self.capabilities = GetCapabilitiesResponse()
        # Why it can't take work; empty while it can.
        self.trouble = "starting"
        self.probed = asyncio.Event()
        self.in_flight = 0
        self.last_chosen = 0.0
        self.shunned_until = 0.0

    def rank(self, now: float) -> tuple[bool, float, float]:
        return (
            self.shunned_until > now,
            (self.in_flight + 1) / self.capabilities.concurrency,
            self.last_chosen,
        )


class EvaluatorPool:
    """An `Evaluator`, for use in `async with`. One member makes each verdict, reference time included."""

    def __init__(self, addresses: Iterable[str] = (), credentials: Credentials | None = None) -> None:
        self._first_addresses = tuple(addresses)
        self._credentials = credentials
        self._members: dict[str, _Member] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}
        # Only the truest kind ever seen gets work, or a kernel's reward would depend on where it landed.
        self._backend = BACKEND_MOCK

    async def __aenter__(self) -> Self:
        await self.set_addresses(self._first_addresses)
        for member in self._members.values():
            await member.probed.wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.set_addresses(())

    async def set_addresses(self, addresses: Iterable[str]) -> None:
        """Makes these the members. Work on one that leaves moves to another."""
        wanted = dict.fromkeys(addresses)
        for address in wanted:
            if address not in self._members:
                member = self._members[address] = _Member(AsyncEvaluatorClient(address, self._credentials))
                self._watchers[address] = asyncio.create_task(self._watch(member))
        for address in self._members.keys() - wanted.keys():
            self._watchers.pop(address).cancel()
            await self._members.pop(address).client.close()

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        return await self._send(lambda client: client.evaluate(request))

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        return await self._send(lambda client: client.describe_task(request))

    async def capabilities(self) -> GetCapabilitiesResponse:
        """All the GPUs and slots, and the sandbox layers that every member has."""
        each = [member.capabilities for member in self._able()]
        if not each:
            raise self._none_available()
        return GetCapabilitiesResponse(
            backend=each[0].backend,
            gpus=[gpu for one in each for gpu in one.gpus],
            sandbox_layers=[
                name for name in each[0].sandbox_layers if all(name in one.sandbox_layers for one in each)
            ],
            torch_version=each[0].torch_version,
            triton_version=each[0].triton_version,
            concurrency=sum(one.concurrency for one in each),
        )

    async def _send(self, call: Callable[[AsyncEvaluatorClient], Awaitable[Answer]]) -> Answer:
        tried: list[_Member] = []
        failure = None
        while len(tried) < MAX_ATTEMPTS and (member := self._least_busy(tried)):
            tried.append(member)
            member.in_flight += 1
            try:
                return await call(member.client)
            except StatusError as error:
                if error.code not in _NOT_THE_REQUESTS_FAULT:
                    raise
                failure = error if error.retryable else StatusError(StatusCode.UNAVAILABLE, str(error))
                member.shunned_until = time.monotonic() + _SHUN_S
            except asyncio.CancelledError:
                # Closing a channel cancels its calls, although their callers still want an answer.
                task = asyncio.current_task()
                if task is None or task.cancelling() or self._members.get(member.client.address) is member:
                    raise
            finally:
                member.in_flight -= 1
        raise failure or self._none_available()

    def _able(self) -> list[_Member]:
        return [member for member in self._members.values() if not self._trouble(member)]

    def _trouble(self, member: _Member) -> str:
        if member.trouble or member.capabilities.backend == self._backend:
            return member.trouble
        return "it judges with less than another does: the mock, or the interpreter beside a GPU"

    def _least_busy(self, tried: list[_Member]) -> _Member | None:
        now = time.monotonic()
        able = (member for member in self._able() if member not in tried)
        chosen = min(able, key=lambda member: member.rank(now), default=None)
        if chosen:
            chosen.last_chosen = now
        return chosen

    async def _watch(self, member: _Member) -> None:
        logged = None
        while True:
            member.trouble = await self._probe(member)
            member.probed.set()
            if (trouble := self._trouble(member)) != logged:
                logged = trouble
                if trouble:
                    log.warning("evaluator_left_out", address=member.client.address, why=trouble)
                else:
                    log.info("evaluator_joined", address=member.client.address)
            await asyncio.sleep(_PROBE_EVERY_S)

    async def _probe(self, member: _Member) -> str:
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_S):
                found = member.capabilities = await member.client.capabilities()
        except TimeoutError:
            return f"no answer in {_PROBE_TIMEOUT_S:g} s"
        except StatusError as error:
            return error.message or error.code.name
        self._backend = min(self._backend, found.backend or self._backend)
        if not found.concurrency or (found.gpus and all(gpu.out_of_service for gpu in found.gpus)):
            return "none of its GPUs is in service"
        return ""

    def _none_available(self) -> StatusError:
        why = [f"{address} ({self._trouble(member)})" for address, member in self._members.items()]
        return StatusError(
            StatusCode.UNAVAILABLE, f"no evaluator is available: {', '.join(why[:3]) or 'none has joined'}"
        )
