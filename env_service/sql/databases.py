"""What a model may do with a database, and the text that each action shows."""

from dataclasses import dataclass
from pathlib import Path

from grpc import StatusCode

from env_service.sql.runner import QueryResult, QueryRunner, Rows
from env_service.sql.worker import Cell
from kernel_env.errors import StatusError

SAMPLE_ROWS = 5
SHOWN_ROWS = 20
_SHOWN_CELL_CHARS = 500
_SHOWN_CHARS = 4000
_NO_ROWS = "(no rows)"
_TABLES = r"""
    SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""


@dataclass(frozen=True)
class Shown:
    """The result of an action, or its error."""

    result: str = ""
    error: str = ""
    # Of a query, for the progress reward.
    rows: Rows = ()

    @property
    def values(self) -> str:
        """The result without its heading; empty if it has no rows."""
        return self.result.partition("\n")[2].removeprefix(_NO_ROWS)


class Databases:
    """Plays DESCRIBE, SAMPLE and QUERY. The databases never change, so the first two are cached."""

    def __init__(self, runner: QueryRunner) -> None:
        self._runner = runner
        self._tables: dict[Path, list[str]] = {}
        self._looks: dict[tuple[Path, str, str], Shown] = {}

    async def tables(self, database: Path) -> list[str]:
        """The names of the database's tables and views."""
        if database not in self._tables:
            found = await self._runner.run(database, _TABLES)
            if found.error or not found.complete:
                cause = found.error or "there are too many"
                message = f"can't list the tables of {database.name}: {cause}"
                raise StatusError(StatusCode.FAILED_PRECONDITION, message)
            self._tables[database] = [str(name) for (name,) in found.rows]
        return self._tables[database]

    async def query(self, database: Path, sql: str) -> Shown:
        """Runs a model's SQL."""
        found = await self._runner.run(database, sql)
        return Shown(error=found.error) if found.error else Shown(_render(found), rows=found.rows)

    async def look(self, database: Path, verb: str, typed_name: str) -> Shown:
        """DESCRIBE or SAMPLE. Only a name from the database's own list ever reaches SQL."""
        tables = await self.tables(database)
        table = _match_table(typed_name, tables)
        if table is None:
            return Shown(error=f"There is no table {_clip(typed_name, 80)!r}. Tables: {', '.join(tables)}")
        key = (database, verb, table)
        if key in self._looks:
            return self._looks[key]
        shown = await (self._describe if verb == "describe" else self._sample)(database, table)
        if not shown.error:
            self._looks[key] = shown
        return shown

    async def _describe(self, database: Path, table: str) -> Shown:
        columns = await self._runner.run(database, f"PRAGMA table_xinfo({_quote(table)})")
        count = await self._runner.run(database, f"SELECT count(*) FROM {_quote(table)}")
        if error := columns.error or count.error:
            return Shown(error=error)
        lines = [f"{name} {kind}".strip() for _, name, kind, *_ in columns.rows]
        return Shown(_clip("\n".join([f"{table}: {count.rows[0][0]} rows", *lines]), _SHOWN_CHARS))

    async def _sample(self, database: Path, table: str) -> Shown:
        shown = await self.query(database, f"SELECT * FROM {_quote(table)} LIMIT {SAMPLE_ROWS}")
        return Shown(shown.result, shown.error)


def _match_table(typed: str, tables: list[str]) -> str | None:
    if typed in tables:
        return typed
    folded = {table.casefold(): table for table in tables}
    name = typed.strip().casefold()
    return folded.get(name) or folded.get(name.rstrip(";.").strip("\"'`[]<>*"))


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _render(found: QueryResult) -> str:
    lines = [" | ".join(map(_cell, row)) for row in (found.columns, *found.rows[:SHOWN_ROWS])]
    text = _clip("\n".join(lines), _SHOWN_CHARS)
    if found.more_rows or len(found.rows) > SHOWN_ROWS:
        total = f"more than {len(found.rows)}" if found.more_rows else len(found.rows)
        return f"{text}\n(the first {len(lines) - 1} of {total} rows)"
    return text if found.rows else f"{text}\n{_NO_ROWS}"


def _cell(cell: Cell) -> str:
    return "NULL" if cell is None else _clip(str(cell), _SHOWN_CELL_CHARS).replace("\n", " ")


def _clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}[...]"
