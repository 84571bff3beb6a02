"""Child processes for work on a model's text that could stall or crash a service's event loop.

They are no sandbox: they parse Python or run read-only SQL, and never run a model's Python.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kernel_env.server.worker_loop import LENGTH, framed

# Run with -I -S, which skips the slow search for site packages, so it is handed this process's paths.
_LAUNCH = "import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main(*{arguments!r})"
_PACKAGES_FOLDER = Path(__file__).parents[2]


class WorkerEnded(Exception):
    """The worker ended while this request was the one that it had to answer next."""

    def __init__(self, status: int | None, why: str) -> None:
        super().__init__(why)
        # As `Popen.returncode`, so minus the signal that killed it. None if the process never started.
        self.status = status


class _NeverReached(Exception):
    """The worker ended on an earlier request, so this one can go to another."""


class WorkerPool:
    """Workers that run `module.main(*arguments)`, which must call `worker_loop.answer_requests`.

    A request goes to the worker with the fewest bytes to get through. Another worker is started, up to
    `max_workers`, when each has `backlog_bytes` or more. Workers end with this process.
    """

    def __init__(
        self, module: str, arguments: Sequence[float], max_workers: int, backlog_bytes: int = 1
    ) -> None:
        self._program = _LAUNCH.format(module=module, arguments=tuple(arguments))
        self._max_workers = max_workers
        self._backlog_bytes = backlog_bytes
        self._workers: list[_Worker] = []

    async def ask(self, request: bytes) -> bytes:
        """A worker's answer, or `WorkerEnded`. Cancelling stops the worker, unless others wait for it."""
        while True:
            with suppress(_NeverReached):
                return await self._least_busy().ask(framed(request))

    async def close(self) -> None:
        """Cancels every request, and waits until the workers have ended."""
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.stop()
        await asyncio.gather(*(worker.life for worker in workers))

    def _least_busy(self) -> "_Worker":
        self._workers = [worker for worker in self._workers if not worker.life.done()]
        usable = [worker for worker in self._workers if worker.takes_requests]
        worker = min(usable, key=lambda each: each.backlog_bytes, default=None)
        if worker is None or (
            worker.backlog_bytes >= self._backlog_bytes and len(usable) < self._max_workers
        ):
            worker = _Worker(self._program)
            self._workers.append(worker)
        return worker


class _Worker:
    """One process. Requests are written without waiting for earlier answers, which come back in order."""

    def __init__(self, program: str) -> None:
        self.takes_requests = True
        self.backlog_bytes = 0
        self._unanswered: deque[tuple[asyncio.Future[bytes], int]] = deque()
        self._unsent: list[bytes] = []
        self._callers = 0
        self._process: asyncio.subprocess.Process | None = None
        # Ends once the process has.
        self.life = asyncio.create_task(self._run(program))

    async def ask(self, message: bytes) -> bytes:
        loop = asyncio.get_running_loop()
        if not self._unsent:
            # One write for all the requests of this turn of the loop is much cheaper than one each.
            loop.call_soon(self._send)
        self._unsent.append(message)
        self.backlog_bytes += len(message)
        self._unanswered.append((answer := loop.create_future(), len(message)))
        self._callers += 1
        try:
            return await answer
        finally:
            self._callers -= 1
            if self._unanswered and not self._callers:
                self.stop()

    def stop(self) -> None:
        self.takes_requests = False
        for answer, _ in self._unanswered:
            answer.cancel()
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()

    def _send(self) -> None:
        if self._process and (pipe := self._process.stdin) and not pipe.is_closing():
            pipe.write(b"".join(self._unsent))
            self._unsent.clear()

    async def _run(self, program: str) -> None:
        command = sys.executable, "-I", "-S", "-c", program, *sys.path, str(_PACKAGES_FOLDER)
        pipe = asyncio.subprocess.PIPE
        try:
            # In a process group of its own, where a terminal's Ctrl-C does not reach it.
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, process_group=0)
        except OSError as error:
            self._fail_unanswered(WorkerEnded(None, f"can't start a worker process: {error.strerror}"))
            return
        self._process = process
        try:
            if self.takes_requests:
                self._send()
                await self._read_answers(process)
                self.takes_requests = False
                status = await process.wait()
                self._fail_unanswered(WorkerEnded(status, f"a worker process ended with status {status}"))
        finally:
            self.stop()
            # Also reads what is left of an answer: a process is not reaped while its pipe is full.
            await process.communicate()

    async def _read_answers(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        with suppress(asyncio.IncompleteReadError):
            while True:
                (size,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
                message = await process.stdout.readexactly(size)
                answer, request_bytes = self._unanswered.popleft()
                self.backlog_bytes -= request_bytes
                if not answer.done():
                    answer.set_result(message)

    def _fail_unanswered(self, ended: WorkerEnded) -> None:
        self.takes_requests = False
        for position, (answer, _) in enumerate(self._unanswered):
            if not answer.done():
                answer.set_exception(_NeverReached() if position and ended.status is not None else ended)
        self._unanswered.clear()
