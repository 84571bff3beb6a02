"""Several evaluators as one: work goes to the least busy, and moves on when that one fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from copy import copy
from typing import Self

import structlog
from grpc import StatusCode

from kernel_env.backends import backend_phrase
from kernel_env.connection import Credentials
from kernel_env.errors import StatusError
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.v1.evaluator_pb2 import (
    BACKEND_GPU,
    BACKEND_INTERPRETER,
    BACKEND_MOCK,
    BACKEND_UNSPECIFIED,
    Backend,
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
# After a failure, a member is the last choice for this long. One that fails every call at once would
# otherwise look idle, and draw all the work.
_SHUN_S = 0.5
_BEST_FIRST = (BACKEND_GPU, BACKEND_INTERPRETER, BACKEND_MOCK)
# The last three are how a call ends on a server that is stopping or has lost its connection.
_NOT_THE_REQUESTS_FAULT = {
    StatusCode.UNAVAILABLE,
    StatusCode.RESOURCE_EXHAUSTED,
    StatusCode.CANCELLED,
    StatusCode.INTERNAL,
    StatusCode.UNKNOWN,
}

log = structlog.get_logger()


class _Member:
    def __init__(self, client: AsyncEvaluatorClient) -> None:
        self.client = client
        # Its latest answer. Empty until it has answered.
        self.capabilities = GetCapabilitiesResponse()
        # Why it can't take work; empty while it can.
        self.trouble = "starting"
        self.probed = asyncio.Event()
        self.in_flight = 0
        self.last_chosen = 0.0
        self.shunned_until = 0.0

    def rank(self, now: float) -> tuple[bool, float, float]:
        """The member with the lowest rank gets the next call."""
        return (
            self.shunned_until > now,
            (self.in_flight + 1) / self.capabilities.concurrency,
            self.last_chosen,
        )


class EvaluatorPool:
    """An `Evaluator`, for use in `async with`. One member makes each verdict, reference time included.

    A pool judges with one back end for its whole life, so that a reward never depends on where or when a
    kernel was sent. Unless `backend` names it, that is GPUs as soon as one member has them. It is the
    interpreter or the mock only once every member has answered, and none has anything better.
    """

    def __init__(
        self,
        addresses: Iterable[str] = (),
        credentials: Credentials | None = None,
        backend: Backend.ValueType = BACKEND_UNSPECIFIED,
    ) -> None:
        self._first_addresses = tuple(addresses)
        self._credentials = credentials
        self._members: dict[str, _Member] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._backend = backend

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
        return await self._send(lambda client: client.evaluate(self._for_own_backend(request)))

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        return await self._send(lambda client: client.describe_task(self._for_own_backend(request)))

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

    def _for_own_backend[R: (EvaluateRequest, DescribeTaskRequest)](self, request: R) -> R:
        """A member may have restarted with another back end since its last probe. It then refuses this."""
        marked = copy(request)
        marked.required_backend = self._backend
        return marked

    async def _send[Answer](self, call: Callable[[AsyncEvaluatorClient], Awaitable[Answer]]) -> Answer:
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
        """Why the member gets no work; empty if it does."""
        backend = member.capabilities.backend
        if member.trouble or (backend and backend == self._backend):
            return member.trouble
        own, pools = f"it judges with {backend_phrase(backend)}", backend_phrase(self._backend)
        if not self._backend:
            return f"{own}, and an evaluator that has not answered yet may have a GPU"
        if backend == BACKEND_GPU:
            return f"{own}, but this pool began with {pools}; restart this service to use it"
        return f"{own}, and this pool judges only with {pools}"

    def _choose_backend(self) -> None:
        found = {member.capabilities.backend for member in self._members.values()}
        if not self._backend and (BACKEND_GPU in found or BACKEND_UNSPECIFIED not in found):
            self._backend = next((each for each in _BEST_FIRST if each in found), BACKEND_UNSPECIFIED)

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
            # Until each member has had its first probe, it is too soon to say that this one is left out.
            is_known = self._backend or all(other.probed.is_set() for other in self._members.values())
            if is_known and (trouble := self._trouble(member)) != logged:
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
        self._choose_backend()
        if not found.concurrency or (found.gpus and all(gpu.out_of_service for gpu in found.gpus)):
            return "none of its GPUs is in service"
        return ""

    def _none_available(self) -> StatusError:
        # Those that are down come first, since the others may only be waiting for them.
        members = sorted(self._members.values(), key=lambda member: not member.trouble)
        why = [f"{member.client.address} ({self._trouble(member)})" for member in members]
        return StatusError(
            StatusCode.UNAVAILABLE, f"no evaluator is available: {', '.join(why[:3]) or 'none has joined'}"
        )
