"""The service's handle on one forked child."""

import asyncio
import contextlib
import signal
import socket
from pathlib import Path
from typing import NoReturn

from evaluator_service.sandbox import scratch
from evaluator_service.sandbox.channel import FRAME_HEADER
from evaluator_service.sandbox.errors import ChildEnded, FrameTooLarge, SandboxFault
from evaluator_service.sandbox.output import OutputTail
from evaluator_service.sandbox.processes import kill_group

# A confined child has no way to raise these.
_SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code} without a result"
    try:
        return f"killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"killed by signal {-code}"


class Child:
    def __init__(self, connection: socket.socket, output: OutputTail, folder: Path) -> None:
        self.pid = 0
        self.output = output
        self.folder = folder
        self._connection = connection
        self._connection.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._waiters: set[asyncio.Future[None]] = set()
        self._killed = False
        self._forked_or_ended = asyncio.Event()
        # The exit code, or the fault that took the child.
        self._end: asyncio.Future[int | str] = self._loop.create_future()
        self.cleaned_up = self._loop.create_task(self._clean_up())

    @property
    def ended(self) -> bool:
        return self._end.done()

    async def send(self, data: bytes) -> None:
        """Sending to a child that has ended is no error: `receive` tells how it ended."""
        unsent = memoryview(FRAME_HEADER.pack(len(data)) + data)
        while unsent and not self.ended:
            try:
                unsent = unsent[self._connection.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await self._until_ready(writing=True)
            except ConnectionError:
                return

    async def receive(self, timeout_s: float | None, max_bytes: int) -> bytes:
        """Raises TimeoutError, after which it may be called again, ChildEnded or SandboxFault."""
        async with asyncio.timeout(timeout_s):
            await self._fill(FRAME_HEADER.size)
            (size,) = FRAME_HEADER.unpack_from(self._received)
            if size > max_bytes:
                self.start_killing()
                raise FrameTooLarge(
                    f"sent {size:,} bytes, over the limit of {max_bytes:,}", self.output.text()
                )
            end = FRAME_HEADER.size + size
            await self._fill(end)
        frame = bytes(memoryview(self._received)[FRAME_HEADER.size : end])
        del self._received[:end]
        return frame

    async def kill(self) -> None:
        """Returns once the process is gone, and its memory, GPU and scratch folder are free."""
        self.start_killing()
        await asyncio.shield(self.cleaned_up)

    def start_killing(self) -> None:
        if not self.ended:
            self._killed = True
            if self.pid:
                kill_group(self.pid)

    async def until_confined(self, timeout_s: float) -> None:
        async with asyncio.timeout(timeout_s):
            await self._forked_or_ended.wait()
            await self.receive(None, max_bytes=0)

    def on_forked(self, pid: int) -> None:
        self.pid = pid
        self._forked_or_ended.set()
        if self._killed:
            kill_group(pid)

    def on_ended(self, code_or_fault: int | str) -> None:
        self._end.set_result(code_or_fault)
        self._forked_or_ended.set()
        # What it sent last stays readable. The socket's buffer bounds how much that is.
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while data := self._connection.recv(2**18):
                self._received += data
        self._loop.remove_reader(self._connection)
        self._loop.remove_writer(self._connection)
        self._connection.close()
        self.output.close()
        for waiter in self._waiters:
            _wake(waiter)

    async def _fill(self, size: int) -> None:
        while len(self._received) < size:
            if self.ended:
                self._raise_ending()
            try:
                data = self._connection.recv(2**18)
            except BlockingIOError:
                await self._until_ready(writing=False)
                continue
            except ConnectionError:
                data = b""
            self._received += data
            if not data:
                await asyncio.shield(self._end)

    async def _until_ready(self, *, writing: bool) -> None:
        """Unlike the loop's own socket calls, this also returns when the child ends."""
        waiter = self._loop.create_future()
        self._waiters.add(waiter)
        (self._loop.add_writer if writing else self._loop.add_reader)(self._connection, _wake, waiter)
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)
            if not self.ended:
                (self._loop.remove_writer if writing else self._loop.remove_reader)(self._connection)

    def _raise_ending(self) -> NoReturn:
        end = self._end.result()
        if isinstance(end, str):
            raise SandboxFault(end)
        if -end in _SIGNALS_FROM_OUTSIDE and not self._killed:
            raise SandboxFault(f"a worker process was {describe_exit(end)} from outside")
        raise ChildEnded(describe_exit(end), self.output.text())

    async def _clean_up(self) -> None:
        await asyncio.shield(self._end)
        try:
            self.folder.rmdir()
        except OSError:
            await asyncio.to_thread(scratch.remove, self.folder)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
