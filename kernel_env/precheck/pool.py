"""Runs the precheck in other processes, so that no code can stall or crash a service's event loop."""

import asyncio
import hashlib
import os
import signal
from typing import ClassVar

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.precheck.rules import TOO_DEEP, check_size
from kernel_env.server.worker_pool import WorkerEnded, WorkerPool
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, Verdict
from kernel_env.verdicts import make_verdict

CPU_LIMIT_S = 10.0
_ATTEMPTS = 2
# Another worker starts when each has this much code waiting.
_BACKLOG_BYTES = 64 * 1024
_REMEMBERED_PASSES = 8192
# A worker's exit statuses that the code is to blame for, with the feedback for each.
_CODES_FAULT: dict[int | None, str] = {
    -signal.SIGPROF: "Python takes too long to parse the code.",
    -signal.SIGSEGV: TOO_DEEP,
}


class PrecheckPool:
    """Worker processes that run `precheck`. A service takes a `SharedPrecheck` rather than one of these."""

    def __init__(self, max_workers: int | None = None, cpu_limit_s: float = CPU_LIMIT_S) -> None:
        max_workers = max_workers or min(max((os.cpu_count() or 1) // 2, 2), 6)
        self._workers = WorkerPool("kernel_env.precheck.worker", [cpu_limit_s], max_workers, _BACKLOG_BYTES)
        # Digests of code that passed. A trained model sends the same code again and again.
        self._passed: set[bytes] = set()

    async def check(self, code: str) -> Verdict | None:
        """As `precheck`. UNAVAILABLE if workers keep failing."""
        if refusal := check_size(code):
            return refusal
        data = code.encode(errors="replace")
        if (digest := hashlib.sha256(data).digest()) in self._passed:
            return None
        if (verdict := await self._ask_worker(data)) is None:
            if len(self._passed) >= _REMEMBERED_PASSES:
                self._passed.clear()
            self._passed.add(digest)
        return verdict

    async def close(self) -> None:
        """Stops the workers."""
        await self._workers.close()

    async def _ask_worker(self, code: bytes) -> Verdict | None:
        for _ in range(_ATTEMPTS):
            try:
                answer = await self._workers.ask(code)
            except WorkerEnded as ended:
                if ended.status in _CODES_FAULT:
                    return make_verdict(STAGE_FORMAT, _CODES_FAULT[ended.status])
                problem = str(ended)
            else:
                return Verdict.FromString(answer) if answer else None
        raise StatusError(StatusCode.UNAVAILABLE, f"the precheck failed: {problem}")


class SharedPrecheck:
    """One service's use of the `PrecheckPool` that all services on an event loop share.

    The env service and the evaluator both precheck, since either may run without the other. In one process
    they share workers, and code that passed for the first is not parsed again for the second.
    """

    _users: ClassVar[dict["SharedPrecheck", tuple[asyncio.AbstractEventLoop, PrecheckPool]]] = {}

    async def check(self, code: str) -> Verdict | None:
        """As `PrecheckPool.check`."""
        if self not in self._users:
            loop = asyncio.get_running_loop()
            in_use = dict(list(self._users.values()))
            self._users[self] = loop, in_use.get(loop) or PrecheckPool()
        return await self._users[self][1].check(code)

    async def close(self) -> None:
        """Stops the workers, unless another service still uses them."""
        if (mine := self._users.pop(self, None)) and mine not in list(self._users.values()):
            await mine[1].close()
