"""Runs queries in worker processes, so that a slow or greedy one costs only its own episode."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from grpc import StatusCode

from env_service.sql import worker
from env_service.sql.worker import Cell
from kernel_env.errors import StatusError

QUERY_SECONDS = 5.0
MAX_QUERY_CHARS = 10_000
_MAX_LINE_BYTES = 64 * 2**20

Rows = Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class QueryResult:
    columns: Sequence[str] = ()
    rows: Rows = ()
    more_rows: bool = False
    # No row was left out, and no value shortened.
    complete: bool = True
    # Why the query failed, where the query is to blame.
    error: str = ""


class QueryRunner:
    """Tries each query briefly in a quick lane, and only then in a slow one.

    Slow queries so queue among themselves, however many there are.
    """

    def __init__(self, seconds: float = QUERY_SECONDS) -> None:
        self._seconds = seconds
        self._lanes = (
            _Lane(size=4, wall_s=0, cpu_s=0.005, niceness=0),
            _Lane(size=16, wall_s=seconds, cpu_s=seconds / 5, niceness=10),
        )

    async def run(self, database: Path, sql: str) -> QueryResult:
        """Raises `StatusError` where the database or a worker is to blame."""
        if len(sql) > MAX_QUERY_CHARS:
            return QueryResult(error=f"The query is longer than {MAX_QUERY_CHARS} characters.")
        for lane in self._lanes:
            if result := await lane.run(database, sql):
                return result
        return QueryResult(error=f"The query was stopped after {self._seconds:g} seconds.")

    async def close(self) -> None:
        for lane in self._lanes:
            await lane.close()


class _Lane:
    """Workers with one time limit, started as they are needed."""

    def __init__(self, size: int, wall_s: float, cpu_s: float, niceness: int) -> None:
        self._times = (wall_s, cpu_s)
        self._niceness = niceness
        self._places = asyncio.Semaphore(size)
        self._workers: set[Process] = set()
        self._idle: list[Process] = []

    async def run(self, database: Path, sql: str) -> QueryResult | None:
        """None if the query ran out of time."""
        async with self._places:
            process = self._idle.pop() if self._idle else await self._start()
            assert process.stdin and process.stdout
            line = b""
            try:
                process.stdin.write(json.dumps([str(database), sql, *self._times]).encode() + b"\n")
                line = await process.stdout.readline()
                if not line.endswith(b"\n"):
                    return _after_death(await process.wait())
            finally:
                if line.endswith(b"\n"):
                    self._idle.append(process)
                else:
                    await self._stop(process)
        reply = json.loads(line)
        if "fault" in reply:
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"can't read {database.name}: {reply['fault']}")
        return None if "timed_out" in reply else QueryResult(**reply)

    async def close(self) -> None:
        self._idle.clear()
        for process in list(self._workers):
            await self._stop(process)

    async def _start(self) -> Process:
        try:
            # A group of its own keeps Ctrl-C away from it. It ends when its input closes.
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", worker.__file__, str(self._niceness)),
                stdin=PIPE,
                stdout=PIPE,
                limit=_MAX_LINE_BYTES,
                process_group=0,
            )
        except OSError as error:
            raise StatusError(StatusCode.UNAVAILABLE, f"can't start a SQL worker: {error}") from error
        self._workers.add(process)
        return process

    async def _stop(self, process: Process) -> None:
        self._workers.discard(process)
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def _after_death(status: int) -> QueryResult | None:
    if status == -signal.SIGPROF:
        return None
    if status == -signal.SIGSEGV:
        return QueryResult(error="The query crashed SQLite.")
    raise StatusError(StatusCode.UNAVAILABLE, f"a SQL worker ended with status {status}")
