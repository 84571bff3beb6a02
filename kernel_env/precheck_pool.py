"""Runs the precheck in other processes, so that no code can stall or crash a service's event loop."""

import asyncio
import hashlib
import os
import signal
import sys
from collections import deque
from contextlib import suppress

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.precheck import precheck
from kernel_env.precheck_worker import LENGTH
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, Verdict
from kernel_env.verdicts import MAX_CODE_BYTES, make_verdict

CPU_LIMIT_S = 10.0
# Another worker starts when each has this much code waiting.
_BACKLOG_BYTES = 64 * 1024
_REMEMBERED_PASSES = 8192
_LAUNCH = """
import sys
sys.path[:] = sys.argv[2:]
from kernel_env.precheck_worker import main
main(float(sys.argv[1]))
"""
# The ends of a worker that the code it was parsing brought about.
_CODES_FAULT = {
    -signal.SIGPROF: "Python takes too long to parse the code.",
    -signal.SIGSEGV: "The code is nested too deeply for Python to parse.",
}


class _WorkerLost(Exception):
    """It ended before it came to this code, or for a reason of its own."""

    def __init__(self, counts_as_try: bool, why: str) -> None:
        super().__init__(why)
        self.counts_as_try = counts_as_try


class PrecheckPool:
    """Workers start when they are needed, and end with this process."""

    def __init__(self, max_workers: int | None = None, cpu_limit_s: float = CPU_LIMIT_S) -> None:
        self._max_workers = max_workers or min(max((os.cpu_count() or 1) // 2, 2), 6)
        self._cpu_limit_s = cpu_limit_s
        self._workers: list[_Worker] = []
        # Digests of code that passed. A trained model sends the same code again and again.
        self._passed: set[bytes] = set()

    async def check(self, code: str) -> Verdict | None:
        """As `precheck`. UNAVAILABLE if workers keep failing."""
        data = code.encode(errors="replace")
        if len(data) > MAX_CODE_BYTES + len("\ufeff".encode()):
            return precheck(code)
        if (digest := hashlib.sha256(data).digest()) in self._passed:
            return None
        if (verdict := await self._ask_worker(data)) is None:
            if len(self._passed) >= _REMEMBERED_PASSES:
                self._passed.clear()
            self._passed.add(digest)
        return verdict

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self._workers))

    async def _ask_worker(self, data: bytes) -> Verdict | None:
        tries_left = 2
        while True:
            try:
                return await self._least_busy().check(data)
            except _WorkerLost as error:
                tries_left -= error.counts_as_try
                if not tries_left:
                    raise StatusError(StatusCode.UNAVAILABLE, f"the precheck failed: {error}") from error

    def _least_busy(self) -> "_Worker":
        self._workers = [worker for worker in self._workers if worker.is_alive]
        worker = min(self._workers, key=lambda each: each.backlog_bytes, default=None)
        if worker is None or (
            worker.backlog_bytes >= _BACKLOG_BYTES and len(self._workers) < self._max_workers
        ):
            worker = _Worker(self._cpu_limit_s)
            self._workers.append(worker)
        return worker


class _Worker:
    def __init__(self, cpu_limit_s: float) -> None:
        self.is_alive = True
        self.backlog_bytes = 0
        self._waiting: deque[tuple[asyncio.Future[Verdict | None], int]] = deque()
        self._unsent: list[bytes] = []
        self._input: asyncio.StreamWriter | None = None
        self._task = asyncio.create_task(self._run(cpu_limit_s))

    def check(self, data: bytes) -> asyncio.Future[Verdict | None]:
        loop = asyncio.get_running_loop()
        if not self._unsent:
            loop.call_soon(self._send)
        self._unsent += LENGTH.pack(len(data)), data
        self.backlog_bytes += len(data)
        answer = loop.create_future()
        self._waiting.append((answer, len(data)))
        return answer

    async def close(self) -> None:
        for answer, _ in self._waiting:
            answer.cancel()
        self._task.cancel()
        await asyncio.wait([self._task])

    def _send(self) -> None:
        if self._input and not self._input.is_closing():
            self._input.write(b"".join(self._unsent))
            self._unsent.clear()

    async def _run(self, cpu_limit_s: float) -> None:
        command = sys.executable, "-c", _LAUNCH, str(cpu_limit_s), *sys.path
        pipe = asyncio.subprocess.PIPE
        try:
            # In a session of its own, where a terminal's Ctrl-C does not reach it.
            process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, start_new_session=True
            )
        except OSError as error:
            self._fail_waiting(None, f"can't start its process: {error.strerror}")
            return
        assert process.stdout is not None
        self._input = process.stdin
        self._send()
        try:
            await self._read_answers(process.stdout)
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                process.kill()
            raise
        finally:
            status = await process.wait()
        self._fail_waiting(_CODES_FAULT.get(status), f"its process ended with status {status}")

    async def _read_answers(self, output: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError):
            while True:
                (size,) = LENGTH.unpack(await output.readexactly(LENGTH.size))
                self._answer_next(Verdict.FromString(await output.readexactly(size)) if size else None)

    def _answer_next(self, verdict: Verdict | None) -> None:
        answer, size = self._waiting.popleft()
        self.backlog_bytes -= size
        if not answer.done():
            answer.set_result(verdict)

    def _fail_waiting(self, codes_fault: str | None, why: str) -> None:
        self.is_alive = False
        if codes_fault and self._waiting:
            self._answer_next(make_verdict(STAGE_FORMAT, codes_fault))
        for answer, _ in self._waiting:
            if not answer.done():
                answer.set_exception(_WorkerLost(not codes_fault, why))
