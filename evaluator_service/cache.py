"""Bounded caches, keyed by content and toolchain. Only the service writes to them."""

import contextlib
import functools
import hashlib
import sqlite3
import time
import zlib
from importlib import metadata
from pathlib import Path
from typing import Any

import structlog

from evaluator_service import metrics

MAX_DISK_BYTES = 2 << 30
# SQLite reuses freed pages, so dropping old entries now and then bounds the file.
_UNTRIMMED_SHARE = 1 / 64
_CHECKSUM_BYTES = 4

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
        self._path = folder / "cache-1.sqlite"
        self._max_bytes = max_bytes
        self._untrimmed_bytes = max_bytes
        self._database: sqlite3.Connection | None = None
        try:
            self._open()
        except (OSError, sqlite3.Error) as error:
            self.close()
            self._failed(error)

    def get(self, kind: str, key: bytes) -> bytes | None:
        rows = self._execute("SELECT CAST(value AS BLOB) FROM entries WHERE key = ?", key)
        stored = (rows[0][0] if rows else None) or b""
        value = stored[_CHECKSUM_BYTES:]
        # SQLite does not notice damage inside a value, and a damaged cubin would be a wrong verdict.
        found = stored[:_CHECKSUM_BYTES] == _checksum(key, value)
        if found:
            self._execute(
                "UPDATE entries SET used = ? WHERE key = ? AND used < ?", time.time(), key, time.time() - 600
            )
        metrics.CACHE_LOOKUPS.labels(kind, "hit" if found else "miss").inc()
        return value if found else None

    def put(self, key: bytes, value: bytes) -> None:
        stored = _checksum(key, value) + value
        self._execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", key, time.time(), len(stored), stored)
        self._untrimmed_bytes += len(stored)
        if self._untrimmed_bytes > _UNTRIMMED_SHARE * self._max_bytes:
            self._trim()

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(self._path, isolation_level=None, timeout=1)
        self._database.executescript(
            """
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, size INTEGER, value BLOB);
            CREATE INDEX IF NOT EXISTS by_use ON entries (used, size);
            """
        )

    def _trim(self) -> None:
        self._untrimmed_bytes = 0
        newest_first = "SELECT rowid, SUM(size) OVER (ORDER BY used DESC) AS total FROM entries"
        self._execute(
            f"DELETE FROM entries WHERE rowid IN (SELECT rowid FROM ({newest_first}) WHERE total > ?)",
            self._max_bytes,
        )

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        try:
            return self._database.execute(statement, parameters).fetchall() if self._database else []
        except sqlite3.Error as error:
            self._failed(error)
            return []

    def _failed(self, error: Exception) -> None:
        """A corrupt file would never heal, so a new one takes its place."""
        log.warning("the disk cache failed", path=str(self._path), error=str(error))
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self.close()
            with contextlib.suppress(OSError, sqlite3.Error):
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                self._open()


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)
