"""Collects what a process prints, and keeps only the end."""

import asyncio
import contextlib
import os
from collections.abc import Iterator

MAX_TAIL_BYTES = 8192
_READ_BYTES = 2**16


class OutputTail:
    def __init__(self, fd: int) -> None:
        """Takes over the reading end of a pipe."""
        self.total_bytes = 0
        self._tail = b""
        self._fd: int | None = fd
        self._loop = asyncio.get_running_loop()
        os.set_blocking(fd, False)
        self._loop.add_reader(fd, self._read)

    def text(self) -> str:
        self._read()
        return self._tail.decode(errors="replace")

    def close(self) -> None:
        self._read()
        self._stop()

    def _read(self) -> None:
        if self._fd is None:
            return
        try:
            data = os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return
        self.total_bytes += len(data)
        self._tail = (self._tail + data)[-MAX_TAIL_BYTES:]
        if not data:
            self._stop()

    def _stop(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None


@contextlib.contextmanager
def output_pipe() -> Iterator[tuple[OutputTail, int]]:
    """A tail, and the descriptor to hand to a process. The tail closes itself after the last writer."""
    reading, writing = os.pipe()
    try:
        yield OutputTail(reading), writing
    finally:
        os.close(writing)
