"""Bounded caches, keyed by content and toolchain. Only the service writes to them."""

import asyncio
import functools
import hashlib
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

import structlog

from evaluator_service import metrics

T = TypeVar("T")
MAX_DISK_BYTES = 2 << 30
# SQLite reuses freed pages, so dropping old entries now and then bounds the file.
_WRITES_PER_TRIM = 256

log = structlog.get_logger()


@functools.cache
def _toolchain() -> bytes:
    """Changes with torch, Triton and the evaluator's own code, any of which can change a result."""
    digest = hashlib.sha256(f"{metadata.version('torch')} {metadata.version('triton')}".encode())
    root = Path(__file__).parent
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.toml"), *root.parent.glob("kernel_env/v1/*.py")]):
        digest.update(path.read_bytes())
    return digest.digest()


def content_key(*parts: bytes | str) -> bytes:
    digest = hashlib.sha256(_toolchain())
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.digest()


class DiskCache:
    """Drops what was used longest ago. If the disk fails, results are just made again."""

    def __init__(self, folder: Path, max_bytes: int = MAX_DISK_BYTES) -> None:
        self._max_bytes = max_bytes
        self._writes = 0
        self._database: sqlite3.Connection | None = None
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            database = sqlite3.connect(folder / "cache-1.sqlite", isolation_level=None, timeout=1)
            database.executescript(
                """
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS entries
                    (key BLOB PRIMARY KEY, used REAL, size INTEGER, value BLOB);
                CREATE INDEX IF NOT EXISTS by_use ON entries (used, size);
                """
            )
            self._database = database
        except (OSError, sqlite3.Error) as error:
            log.warning("running without a disk cache", folder=str(folder), error=str(error))

    def get(self, kind: str, key: bytes) -> bytes | None:
        rows = self._execute("SELECT value FROM entries WHERE key = ?", key)
        if rows:
            self._execute(
                "UPDATE entries SET used = ? WHERE key = ? AND used < ?", time.time(), key, time.time() - 600
            )
        metrics.CACHE_LOOKUPS.labels(kind, "hit" if rows else "miss").inc()
        return rows[0][0] if rows else None

    def put(self, key: bytes, value: bytes) -> None:
        self._execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", key, time.time(), len(value), value)
        if self._writes % _WRITES_PER_TRIM == 0:
            self.trim()
        self._writes += 1

    def trim(self) -> None:
        newest_first = "SELECT rowid, SUM(size) OVER (ORDER BY used DESC) AS total FROM entries"
        self._execute(
            f"DELETE FROM entries WHERE rowid IN (SELECT rowid FROM ({newest_first}) WHERE total > ?)",
            self._max_bytes,
        )

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        try:
            return self._database.execute(statement, parameters).fetchall() if self._database else []
        except sqlite3.Error as error:
            log.warning("the disk cache failed", error=str(error))
            return []


class SharedWork(Generic[T]):
    """Callers with one key share one computation, which stops when the last of them gives up."""

    def __init__(self) -> None:
        self._tasks: dict[bytes, asyncio.Task[T]] = {}
        self._waiting: Counter[bytes] = Counter()

    def is_running(self, key: bytes) -> bool:
        return key in self._tasks

    async def result(self, key: bytes, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
        self._waiting[key] += 1
        try:
            return await asyncio.shield(self._tasks[key])
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]
                self._tasks.pop(key).cancel()
