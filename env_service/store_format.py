"""The episode store's file. Every later release must open each version of it."""

import sqlite3
from pathlib import Path

from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import Observation
from kernel_env.v1.sql_pb2 import SqlState

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"KENV", "big")
_SCHEMA = f"""
BEGIN;
CREATE TABLE episodes (
    id TEXT PRIMARY KEY,
    environment TEXT NOT NULL,
    task_id TEXT NOT NULL,
    max_turns INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    done INTEGER NOT NULL,
    state BLOB NOT NULL,
    updated_at REAL NOT NULL,
    rubric TEXT
);
CREATE INDEX episodes_by_age ON episodes (updated_at);
CREATE TABLE turns (
    episode_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    request_digest BLOB NOT NULL,
    reward REAL NOT NULL,
    observation BLOB NOT NULL,
    PRIMARY KEY (episode_id, turn)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def open_database(path: Path | None) -> sqlite3.Connection:
    """Opens or creates a store, for this connection alone. With no path, SQLite uses a file with no name."""
    try:
        if path:
            path = path.expanduser().absolute()
            path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(path or "", timeout=1, isolation_level=None, check_same_thread=False)
        try:
            _prepare(db, path)
        except BaseException:
            db.close()
            raise
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise SetupError(f"another service or program is using the episode store {path}") from error
        raise SetupError(f"can't open the episode store {path}: {error}") from error
    return db


def _prepare(db: sqlite3.Connection, path: Path | None) -> None:
    # The lock lasts as long as the connection, and the system drops it when the process dies.
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    db.executescript("BEGIN EXCLUSIVE; ROLLBACK")
    ((owner, version, tables),) = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    )
    if tables and owner != _APPLICATION_ID:
        raise SetupError(f"{path} is a SQLite database, but not an episode store")
    if version > FORMAT_VERSION:
        raise SetupError(f"the episode store {path} has format {version}, which needs a newer kernel-env")
    db.executescript(
        """
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA cache_size = -16384;
        PRAGMA wal_autocheckpoint = 4096;
        PRAGMA journal_size_limit = 67108864;
        """
    )
    if not tables:
        db.executescript(_SCHEMA)
    elif version == 1:
        _upgrade_from_format_1(db)


def _upgrade_from_format_1(db: sqlite3.Connection) -> None:
    """Adds each episode's rubric, which format 1 did not record, and each open SQL episode's question."""

    def with_question(state: bytes, first_observation: bytes) -> bytes:
        # Joined messages merge. A user's own environment named "sql" has no question, and gains nothing.
        question = Observation.FromString(first_observation).sql.question
        return state + SqlState(question=question).SerializeToString()

    db.create_function("with_question", 2, with_question)
    # One transaction, so that a crash leaves the store as it was.
    db.executescript(
        """
        BEGIN;
        ALTER TABLE episodes ADD COLUMN rubric TEXT;
        UPDATE episodes SET state = with_question(
            state, (SELECT observation FROM turns WHERE episode_id = episodes.id AND turn = 0)
        ) WHERE environment = 'sql' AND NOT done;
        PRAGMA user_version = 2;
        COMMIT;
        """
    )
