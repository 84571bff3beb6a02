"""Finds definitions and their workloads, in the layouts that the two projects publish.

FlashInfer-Bench: `definitions/OP_TYPE/NAME.json`, with `workloads/OP_TYPE/NAME.jsonl` beside that folder.
SOL-ExecBench: `SUBSET/NAME/definition.json` with `workload.jsonl`, or a table with a definition in each row.

The rest of this package is imported only once a definition turns up, since its schema is slow to load.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from env_service.kernel_tasks.entry import Skipped, TaskEntry
from env_service.kernel_tasks.json_files import json_rows, read_json

_DEFINITION_FILE = "definition.json"
_WORKLOAD_FILE = "workload.jsonl"
_DEFINITIONS, _WORKLOADS = "definitions", "workloads"
_BESIDE_DEFINITIONS = frozenset({_WORKLOADS, "traces", "solutions", "blob", "tests"})

Row = Mapping[str, object]
Found = Iterator[TaskEntry | Skipped]


def columns() -> set[str]:
    """Those of a table that a definition needs."""
    from env_service.kernel_tasks.published.schema import Definition

    return {*Definition.model_fields, "workloads"}


def is_definition(row: object) -> bool:
    return isinstance(row, dict) and bool(row.get("reference")) and row.get("axes") is not None


def belongs_to_definitions(folder: Path, names: set[str]) -> set[str]:
    """Of the names in a folder, those that are parts of its definitions, and not tasks of their own."""
    if _DEFINITION_FILE in names and _WORKLOAD_FILE in names:
        return {_WORKLOAD_FILE, "reference.py", "kernel.py"}
    if _DEFINITIONS in names and any((folder / _DEFINITIONS).rglob("*.json")):
        return set(_BESIDE_DEFINITIONS)
    return set()


class DefinitionFiles:
    """Reads each data set's workloads once, however many of its definitions are loaded."""

    def __init__(self) -> None:
        self._traces: dict[Path, dict[object, list[Row]]] = {}

    def in_json(self, path: Path, *, every_workload: bool = False, named: bool = False) -> Found:
        """Other JSON is passed over in silence, unless it was named or lies where a definition should."""
        root = _root_above(path, _DEFINITIONS)
        expected = named or root or path.name == _DEFINITION_FILE
        try:
            row = read_json(path)
            if not isinstance(row, dict) or not is_definition(row):
                raise ValueError("it is not a definition, with `axes` and a `reference`")
        except (OSError, ValueError) as error:
            yield from [Skipped(str(path), str(error))] if expected else ()
            return
        from env_service.kernel_tasks.published.entries import entry_for

        if path.name == _DEFINITION_FILE:
            task_id, beside = f"{path.parent.parent.name}/{path.parent.name}", path.with_name(_WORKLOAD_FILE)
        else:
            task_id, beside = (
                f"{row.get('op_type') or path.parent.name}/{row.get('name')}",
                path.with_suffix(".jsonl"),
            )
        workloads: list[Row] = []
        if beside.is_file():
            yield from _read_rows(beside, workloads)
        elif root:
            yield from self._read_traces(root)
            workloads = self._traces[root].get(str(row.get("name")), [])
        yield from entry_for(task_id.lstrip("/"), str(path), row, workloads, path.parent, every_workload)

    def of_workload_file(self, path: Path) -> Found | None:
        """A file of workloads gives its definition with every workload. None for any other file."""
        definition: Path | None = path.with_name(_DEFINITION_FILE) if path.name == _WORKLOAD_FILE else None
        if root := _root_above(path, _WORKLOADS):
            definitions = (root / _DEFINITIONS).rglob("*.json")
            definition = definition or next((each for each in definitions if each.stem == path.stem), None)
        return self.in_json(definition, every_workload=True) if definition and definition.is_file() else None

    def _read_traces(self, root: Path) -> Iterator[Skipped]:
        if root not in self._traces:
            rows: list[Row] = []
            for path in sorted((root / _WORKLOADS).rglob("[!.]*.jsonl")):
                yield from _read_rows(path, rows)
            self._traces[root] = {}
            for row in rows:
                self._traces[root].setdefault(str(row.get("definition")), []).append(row)


def in_row(row: Row, table: Path, origin: str) -> Found:
    """A row of SOL-ExecBench's table, whose nested cells are JSON text."""
    from env_service.kernel_tasks.published.entries import entry_for

    task_id = f"{_subset_of(table)}/{row.get('name')}"
    fields = {name: cell for name, cell in row.items() if cell is not None}
    try:
        for name in ("axes", "inputs", "outputs", "constraints", "workloads"):
            if isinstance(cell := fields.get(name), str):
                fields[name] = json.loads(cell)
    except (ValueError, RecursionError) as error:
        return iter([Skipped(origin, f"its {name} are not JSON ({error})")])
    workloads = fields.get("workloads", [])
    if not isinstance(workloads, list):
        return iter([Skipped(origin, "its workloads are not a list")])
    return entry_for(task_id, origin, fields, workloads, table.parent, every_workload=False)


def _subset_of(table: Path) -> str:
    """Hugging Face names a subset's file after it, or else after the split, in the subset's folder."""
    return table.parent.name if re.fullmatch(r"train-[0-9]+-of-[0-9]+", table.stem) else table.stem


def _root_above(path: Path, folder_name: str) -> Path | None:
    return next((folder.parent for folder in path.parents[:3] if folder.name == folder_name), None)


def _read_rows(path: Path, rows: list[Row]) -> Iterator[Skipped]:
    try:
        for line, row in json_rows(path):
            if isinstance(row, str):
                yield Skipped(f"{path}:{line}", row)
            else:
                rows.append(row)
    except (OSError, ValueError) as error:
        yield Skipped(str(path), str(error))
