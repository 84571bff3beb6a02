"""Runs queries in worker processes, so that a slow or greedy one costs only its own episode."""

import asyncio
import json
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grpc import StatusCode

from env_service.sql import worker
from env_service.sql.worker import Cell
from kernel_env.errors import StatusError
from kernel_env.server.worker_pool import WorkerEnded, WorkerPool

QUERY_SECONDS = 5.0
MAX_QUERY_CHARS = 10_000

Rows = Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class QueryResult:
    """A query's table, or its error."""

    columns: Sequence[str] = ()
    rows: Rows = ()
    more_rows: bool = False
    # No row was left out, and no value shortened.
    complete: bool = True
    # Why the query failed, where the query is to blame.
    error: str = ""


class QueryRunner:
    """Tries each query briefly in a quick lane, and only then in a slow one.

    So slow queries wait only for each other, and however many there are, they never hold up a quick one.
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
        """Stops the workers."""
        for lane in self._lanes:
            await lane.close()


class _Lane:
    """Workers with one time limit, started as they are needed."""

    def __init__(self, size: int, wall_s: float, cpu_s: float, niceness: int) -> None:
        self._times = (wall_s, cpu_s)
        # One query for each worker, so that none waits behind another while a worker is free.
        self._places = asyncio.Semaphore(size)
        self._workers = WorkerPool(worker.__name__, [niceness], size)

    async def run(self, database: Path, sql: str) -> QueryResult | None:
        """None if the query ran out of time."""
        request = json.dumps([str(database), sql, *self._times]).encode()
        try:
            async with self._places:
                reply = json.loads(await self._workers.ask(request))
        except WorkerEnded as ended:
            if ended.status == -signal.SIGPROF:
                return None
            if ended.status == -signal.SIGSEGV:
                return QueryResult(error="The query crashed SQLite.")
            raise StatusError(StatusCode.UNAVAILABLE, f"the query could not be run: {ended}") from ended
        if "fault" in reply:
            code = StatusCode.UNAVAILABLE if reply["may_pass"] else StatusCode.FAILED_PRECONDITION
            raise StatusError(code, f"can't read {database.name}: {reply['fault']}")
        return None if "timed_out" in reply else QueryResult(**reply)

    async def close(self) -> None:
        await self._workers.close()
