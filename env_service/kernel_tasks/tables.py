"""Tasks from JSON Lines and Parquet, with the columns that public training sets use."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from env_service.kernel_tasks.entry import Skipped, TaskEntry, level_named
from env_service.kernel_tasks.json_files import json_rows
from env_service.kernel_tasks.published import files as published

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".parquet")

# In lower case, first match first. A dot leads into a struct.
SOURCE_COLUMNS = (
    "code",  # KernelBench, CUDA-Agent-Ops-6K
    "python_code",  # KernelBook
    "pytorch_code_module",  # AI-CUDA-Engineer-Archive
    "reward_model.ground_truth",  # Dr. Kernel, and other sets made for verl
    "ground_truth",
    "reference_code",
    "task_code",
    "source",
    "label",  # TritonForge, and other sets made for slime
)
_ID_COLUMNS = ("id", "uuid", "extra_info.uuid")
_NAME_COLUMNS = ("name", "op_name")
# TritonForge keeps the two halves of a KernelBench name apart.
_NAME_HALVES = ("extra_info.problem_id", "extra_info.problem_name")
_LEVEL_COLUMNS = ("level", "level_id", "extra_info.level")
_CLASS_COLUMNS = ("entry_point", "extra_info.entry_point")
_WANTED = {"modules"} | {
    column.partition(".")[0]
    for column in SOURCE_COLUMNS + _ID_COLUMNS + _NAME_COLUMNS + _LEVEL_COLUMNS + _CLASS_COLUMNS
}

_KEYWORD_INIT = re.compile(r"def get_init_inputs\(\):\s+return \[\[\],\s+\{")
_POSITIONAL_INIT = """

def get_init_inputs(by_keyword=get_init_inputs):
    import inspect

    args, kwargs = by_keyword()
    bound = inspect.signature(Model).bind(*args, **kwargs)
    bound.apply_defaults()
    return list(bound.args)
"""


def read_table(path: Path) -> Iterator[TaskEntry | Skipped]:
    """A bad row costs only itself, and a row that repeats an earlier one's id and source is dropped."""
    rows = _parquet_rows(path) if path.suffix.lower() == ".parquet" else json_rows(path)
    ids: set[str] = set()
    seen: set[tuple[str, str]] = set()
    try:
        for number, (line, row) in enumerate(rows, 1):
            origin = f"{path}:{line}"
            if isinstance(row, str):
                yield Skipped(origin, row)
                continue
            cells = _cells(row)
            source = _source(cells)
            if source is None and published.is_definition(row):
                yield from published.in_row(row, path, origin)
                continue
            if source is None:
                yield Skipped(origin, f"no task with `get_inputs` in any of {', '.join(SOURCE_COLUMNS)}")
                continue
            task_id, level = _id_and_level(cells, path.stem, number)
            if (task_id, source) in seen:
                continue
            seen.add((task_id, source))
            if task_id in ids:
                task_id = f"{task_id}~{number}"
            ids.add(task_id)
            modules = row.get("modules")
            yield TaskEntry(task_id, level, origin, source.__str__, partial(_modules_in, modules))
    except (OSError, ValueError) as error:
        yield Skipped(str(path), str(error))


def _parquet_rows(path: Path) -> Iterator[tuple[int, Mapping[str, object] | str]]:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise ValueError("Parquet needs pyarrow: pip install 'kernel-env[parquet]'") from error
    with parquet.ParquetFile(path) as table:
        wanted = _WANTED | published.columns()
        columns = [name for name in table.schema_arrow.names if name.lower() in wanted]
        batches = table.iter_batches(batch_size=4096, columns=columns)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def _cells(row: Mapping[str, object]) -> dict[str, str]:
    """The row's text and integer cells by lower-case name, and those of its structs."""
    flat = dict(row)
    for name, value in row.items():
        if isinstance(value, dict):
            flat.update((f"{name}.{key}", inner) for key, inner in value.items())
    # pandas writes a column of integers as floats if one cell is empty.
    flat |= {
        name: int(value) for name, value in flat.items() if isinstance(value, float) and value.is_integer()
    }
    return {name.lower(): str(value) for name, value in flat.items() if isinstance(value, str | int)}


def _first(cells: Mapping[str, str], columns: tuple[str, ...]) -> str:
    values = (cells.get(column, "").strip() for column in columns)
    return next((value for value in values if value and value.isprintable()), "")


def _source(cells: Mapping[str, str]) -> str | None:
    source = next((cells[name] for name in SOURCE_COLUMNS if "get_inputs" in cells.get(name, "")), None)
    if source is None:
        return None
    source = source.removeprefix("\ufeff").replace("\r\n", "\n")
    # KernelBook keeps each module's own class name, and passes its arguments by keyword.
    class_name = _first(cells, _CLASS_COLUMNS)
    if class_name.isidentifier() and class_name != "Model":
        source += f"\n\nModel = {class_name}\n"
    if _KEYWORD_INIT.search(source):
        source += _POSITIONAL_INIT
    return source


def _modules_in(cell: object, source: str) -> dict[str, str]:
    """The `modules` of a row that `kernel-env tasks --source` wrote. Parquet pads a struct with nulls."""
    if not isinstance(cell, dict):
        return {}
    return {name: text for name, text in cell.items() if isinstance(text, str)}


def _id_and_level(cells: Mapping[str, str], table: str, number: int) -> tuple[str, int | None]:
    level_cell = _first(cells, _LEVEL_COLUMNS)
    # Sets without levels fill the column with 0.
    level = level_named(level_cell) or level_named(f"level{level_cell}") or None
    given_id = _first(cells, _ID_COLUMNS)
    name = _first(cells, _NAME_COLUMNS).removesuffix(".py")
    if not name and all(halves := [_first(cells, (half,)) for half in _NAME_HALVES]):
        name = "_".join(halves)
    if "/" in given_id:
        return given_id, level or level_named(given_id.partition("/")[0])
    if level and name:
        return f"level{level}/{name}", level
    return f"{table}/{given_id or name or number}", level
