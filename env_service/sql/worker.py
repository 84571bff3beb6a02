"""The process that runs models' SQL: a request in JSON comes in, and its result goes out in JSON.

It is a process because SQLite's heap limit is process-wide, and because nothing can interrupt one slow
function call inside a query. It imports no other package, so that it starts in milliseconds.
"""

import functools
import json
import os
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from kernel_env.server.worker_loop import answer_requests

MAX_ROWS = 1000
MAX_CELL_CHARS = 1000
MAX_RESULT_CHARS = 100_000
MAX_VALUE_BYTES = 1_000_000
MAX_HEAP_BYTES = 128 * 2**20
# SQLite's usual limit. Some builds raise it, and a query must get the same answer on all.
MAX_EXPRESSION_DEPTH = 1000
# If SQLite could not interrupt a query this long after its deadline, a timer ends the whole process.
KILL_GRACE_S = 0.05

Cell = int | float | str | None

_READING_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
_READING_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list", "index_info"),
    "data_version",  # Reading a full-text table asks for it.
}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_FUNCTION:
        allowed = second not in _UNSAFE_FUNCTIONS
    elif action == sqlite3.SQLITE_PRAGMA:
        allowed = str(first).lower() in _READING_PRAGMAS
    elif action == sqlite3.SQLITE_UPDATE:
        # SQLite asks this as it sets up a function such as json_each. It never lets a statement do it.
        allowed = first == "sqlite_master"
    else:
        allowed = action in _READING_ACTIONS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@functools.lru_cache(maxsize=8)
def _connect(file: str) -> sqlite3.Connection:
    path = Path(file)
    is_script = path.suffix.lower() == ".sql"
    target = ":memory:" if is_script else f"{path.as_uri()}?mode=ro"
    # No statement is cached, or the sqlite_stmt table would show the gold SQL.
    connection = sqlite3.connect(target, uri=True, isolation_level=None, cached_statements=0)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
    if is_script:
        script = path.read_bytes()
        connection.executescript(script.decode(json.detect_encoding(script)).replace("\r\n", "\n"))
    # Sort in memory, where the heap limit applies. Nothing would bound a temporary file.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA query_only = ON")
    # Reads the schema, so that a damaged file fails here and not as the fault of a query.
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, MAX_EXPRESSION_DEPTH)
    connection.set_authorizer(_authorize)
    return connection


def _read(cursor: sqlite3.Cursor) -> dict[str, object]:
    if cursor.description is None:
        return {"error": "The statement gives no result. Write a SELECT."}
    rows: list[list[Cell]] = []
    chars = 0
    complete = True
    for raw in cursor:
        row: list[Cell] = []
        for cell in raw:
            if isinstance(cell, bytes):
                cell = f"x'{cell[:MAX_CELL_CHARS].hex()}'"
            if isinstance(cell, str) and len(cell) > MAX_CELL_CHARS:
                cell, complete = cell[:MAX_CELL_CHARS], False
            chars += len(cell) + 1 if isinstance(cell, str) else 8
            row.append(cell)
        if len(rows) == MAX_ROWS or (rows and chars > MAX_RESULT_CHARS):
            return _table(cursor, rows, more_rows=True, complete=False)
        rows.append(row)
    return _table(cursor, rows, more_rows=False, complete=complete)


def _table(cursor: sqlite3.Cursor, rows: list[list[Cell]], **flags: bool) -> dict[str, object]:
    return {"columns": [column[0][:MAX_CELL_CHARS] for column in cursor.description], "rows": rows, **flags}


def _run(file: str, sql: str, wall_s: float, cpu_s: float) -> dict[str, object]:
    """Stops a query only when it is past both limits, so that a busy machine can't fail a light one."""
    try:
        connection = _connect(file)
    except (sqlite3.Error, OSError, ValueError, MemoryError) as error:
        return _fault(error)
    wall_end, cpu_end = time.monotonic() + wall_s, time.process_time() + cpu_s
    connection.set_progress_handler(
        lambda: time.monotonic() > wall_end and time.process_time() > cpu_end, 2000
    )
    signal.setitimer(signal.ITIMER_PROF, max(wall_s, cpu_s) + KILL_GRACE_S)
    try:
        with closing(connection.cursor()) as cursor:
            return _read(cursor.execute(sql))
    except MemoryError:
        return {"error": f"The query needs more than {MAX_HEAP_BYTES // 2**20} MiB of memory."}
    except (sqlite3.Error, ValueError) as error:
        return _failure(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _fault(error: Exception) -> dict[str, object]:
    """A database that can't be read. A lock or a disk error may pass, where a damaged file will not."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return {
        "fault": str(error) or "out of memory",
        "may_pass": code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR),
    }


def _failure(error: Exception) -> dict[str, object]:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_INTERRUPT:
            return {"timed_out": True}
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_BUSY | sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_CANTOPEN:
            return _fault(error)
        case sqlite3.SQLITE_AUTH | sqlite3.SQLITE_READONLY:
            return {"error": "The database is read-only: only SELECT is allowed."}
    return {"error": str(error)[:MAX_CELL_CHARS]}


def main(niceness: int) -> None:
    """Answers requests, each of which lists the arguments of `_run`."""
    os.nice(niceness)
    answer_requests(lambda request: json.dumps(_run(*json.loads(request))).encode())
