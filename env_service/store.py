"""Keeps episodes in SQLite. Turns that finish together share a commit."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from grpc import StatusCode

from env_service import metrics
from env_service.store_format import open_database
from kernel_env.errors import StatusError

_DELETED_AT_ONCE = 256
# Under load, a pause between commits makes them fewer and larger.
_GATHER_S = 0.004

log = structlog.get_logger()


class Episode(NamedTuple):
    """An episode after its latest turn: a row of `episodes`."""

    id: str
    environment: str
    task_id: str
    max_turns: int
    turn: int
    done: bool
    # The environment's state message.
    state: bytes
    # Seconds since the epoch.
    updated_at: float
    # The environment's `describe_rubric`. None for an episode that was last played under format 1.
    rubric: str | None = None


class PlayedTurn(NamedTuple):
    """A reset (turn 0) or a step: a row of `turns`."""

    episode_id: str
    turn: int
    # Tells a repeat of the request from another request for the same turn.
    request_digest: bytes
    reward: float
    observation: bytes


@dataclass
class _Batch:
    episodes: list[Episode]
    turns: list[PlayedTurn]
    expired: list[tuple[str]]
    finished: asyncio.Event
    error: Exception | None = None


class Store:
    """The episodes and their turns, on the disk.

    Statements run on the event loop: each takes microseconds, and on a thread would wait longer for the GIL.
    Only the commit, which waits for the disk, runs on a thread, and reads wait until it has ended.
    """

    def __init__(self, path: Path | None) -> None:
        self._db = open_database(path)
        self._name = str(path or "in the temporary folder")
        self._committer = ThreadPoolExecutor(1, "store")
        self._filling: _Batch | None = None
        self._committing: _Batch | None = None
        self._writer: asyncio.Task[None] | None = None

    async def save(self, episode: Episode, turn: PlayedTurn) -> None:
        """Returns once both are on the disk. It can't be cancelled: the caller must know if they are."""
        batch = self._batch()
        batch.episodes.append(episode)
        batch.turns.append(turn)
        while not batch.finished.is_set():
            with suppress(asyncio.CancelledError):
                await batch.finished.wait()
        if batch.error:
            raise self._status(batch.error)

    async def episode(self, episode_id: str) -> Episode | None:
        rows = await self._read("SELECT * FROM episodes WHERE id = ?", episode_id)
        return Episode(*rows[0]) if rows else None

    async def turn(self, episode_id: str, turn: int) -> PlayedTurn | None:
        rows = await self._read("SELECT * FROM turns WHERE episode_id = ? AND turn = ?", episode_id, turn)
        return PlayedTurn(*rows[0]) if rows else None

    async def rewards(self, episode: Episode) -> list[float]:
        query = "SELECT reward FROM turns WHERE episode_id = ? AND turn BETWEEN 1 AND ? ORDER BY turn"
        return [reward for (reward,) in await self._read(query, episode.id, episode.turn)]

    async def unused_since(self, moment: float) -> list[str]:
        """Some of the episodes last played before then."""
        query = "SELECT id FROM episodes WHERE updated_at < ? LIMIT ?"
        return [episode_id for (episode_id,) in await self._read(query, moment, _DELETED_AT_ONCE)]

    async def delete(self, episode_ids: list[str]) -> None:
        batch = self._batch()
        batch.expired += [(episode_id,) for episode_id in episode_ids]
        await batch.finished.wait()
        if batch.error:
            raise self._status(batch.error)

    async def close(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer])
        self._committer.shutdown()
        self._db.close()

    async def _read(self, query: str, *values: object) -> list[Any]:
        while self._committing:
            await self._committing.finished.wait()
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._status(error) from error

    def _batch(self) -> _Batch:
        if self._filling is None:
            self._filling = _Batch([], [], [], asyncio.Event())
            if self._writer is None:
                self._writer = asyncio.create_task(self._write_batches())
                self._writer.add_done_callback(self._release_if_cancelled)
        return self._filling

    async def _write_batches(self) -> None:
        while batch := self._filling:
            self._filling, self._committing = None, batch
            started = time.perf_counter()
            try:
                await self._write(batch)
            except Exception as error:  # noqa: BLE001 - it goes to the callers, who must not wait for ever
                batch.error = error
                log.error("store_write_failed", store=self._name, error=str(error))
                with suppress(sqlite3.Error):
                    self._db.rollback()
            metrics.COMMIT_SECONDS.observe(time.perf_counter() - started)
            self._committing = None
            batch.finished.set()
            # The reads that waited for this commit go before the next.
            await asyncio.sleep(_GATHER_S if len(batch.turns) > 1 else 0)
        self._writer = None

    def _release_if_cancelled(self, writer: asyncio.Task[None]) -> None:
        """A loop that is being torn down cancels every task, and then waits for those in `save`."""
        if writer.cancelled():
            for batch in filter(None, (self._committing, self._filling)):
                batch.error = RuntimeError("the service is stopping")
                batch.finished.set()
            self._committing = self._filling = self._writer = None

    async def _write(self, batch: _Batch) -> None:
        self._db.execute("BEGIN")
        self._db.executemany("DELETE FROM turns WHERE episode_id = ?", batch.expired)
        self._db.executemany("DELETE FROM episodes WHERE id = ?", batch.expired)
        self._db.executemany(
            "INSERT INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "turn = excluded.turn, done = excluded.done, state = excluded.state, "
            "updated_at = excluded.updated_at, rubric = excluded.rubric",
            batch.episodes,
        )
        self._db.executemany("INSERT INTO turns VALUES (?, ?, ?, ?, ?)", batch.turns)
        await asyncio.get_running_loop().run_in_executor(self._committer, self._db.commit)

    def _status(self, error: Exception) -> StatusError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            message = f"the disk that holds the episode store {self._name} is full; no turn was used"
            return StatusError(StatusCode.RESOURCE_EXHAUSTED, message)
        return StatusError(StatusCode.UNAVAILABLE, f"the episode store {self._name} failed: {error}")
