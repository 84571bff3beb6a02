"""Finds tasks under a path. A task's source is not kept until it is asked for."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from env_service.kernel_tasks.entry import Skipped, TaskEntry, level_named
from env_service.kernel_tasks.published.files import DefinitionFiles, belongs_to_definitions
from env_service.kernel_tasks.python_files import lacks_model, read_python
from env_service.kernel_tasks.siblings import sibling_modules
from env_service.kernel_tasks.tables import TABLE_SUFFIXES, read_table

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> list[str | int]:
    """Sorts "2_x" before "10_x"."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name.lower()))]


def find_tasks(path: Path) -> Iterator[TaskEntry | Skipped]:
    """An id is the path from the `levelN` folder on, or else from the given folder's name on."""
    # Not `resolve`: a link's own name counts, as in a Hugging Face cache.
    path = Path(os.path.abspath(path))  # noqa: PTH100
    definitions = DefinitionFiles()
    if not path.is_dir():
        if path.suffix.lower() == ".json":
            yield from definitions.in_json(path, named=True)
        else:
            yield from _in_file(
                str(path), path.name, path.parent.name, level_named(path.parent.name), definitions
            )
        return
    checkout = path / "KernelBench"
    if checkout.is_dir() and any(level_named(child.name) is not None for child in checkout.iterdir()):
        path = checkout
    yield from _in_folder(path, path.name, level_named(path.name), frozenset(), definitions)


def _in_folder(
    folder: Path, prefix: str, level: int | None, ancestors: frozenset[Path], definitions: DefinitionFiles
) -> Iterator[TaskEntry | Skipped]:
    if folder.resolve() in ancestors:
        return
    try:
        with os.scandir(folder) as listing:
            children = [child for child in listing if not child.name.startswith((".", "_"))]
    except OSError as error:
        yield Skipped(str(folder), error.strerror or str(error))
        return
    parts = belongs_to_definitions(folder, {child.name for child in children})
    children = [child for child in children if child.name not in parts]
    children.sort(key=lambda child: (natural_key(child.name), child.name))
    # Beside level folders, other folders hold other things, such as KernelBench's changelog.
    has_levels = any(level_named(child.name) is not None and child.is_dir() for child in children)
    ancestors |= {folder.resolve()}
    for child in children:
        if not child.is_dir():
            if child.name.lower().endswith((".py", *TABLE_SUFFIXES)):
                yield from _in_file(child.path, child.name, prefix, level, definitions)
            elif child.name.lower().endswith(".json"):
                yield from definitions.in_json(Path(child.path))
        elif (child_level := level_named(child.name)) is not None:
            yield from _in_folder(Path(child.path), child.name, child_level, ancestors, definitions)
        elif not has_levels:
            yield from _in_folder(Path(child.path), f"{prefix}/{child.name}", level, ancestors, definitions)


def _in_file(
    path: str, name: str, prefix: str, level: int | None, definitions: DefinitionFiles
) -> Iterator[TaskEntry | Skipped]:
    if name.lower().endswith(TABLE_SUFFIXES):
        yield from definitions.of_workload_file(Path(path)) or read_table(Path(path))
    elif not name.lower().endswith(".py"):
        yield Skipped(path, f"tasks come in files that end in .py, .json, {', '.join(TABLE_SUFFIXES)}")
    elif not f"{prefix}{name}".isprintable():
        yield Skipped(ascii(path), "its name is not printable UTF-8")
    else:
        if level_named(prefix) is not None:
            prefix = f"level{level}"
        task_id = f"{prefix}/{name[:-3]}".lstrip("/")
        if lacks_model(path):
            yield Skipped(task_id, "it defines no Model")
        else:
            yield TaskEntry(task_id, level, path, partial(read_python, path), partial(_modules_beside, path))


def _modules_beside(path: str, source: str) -> dict[str, str]:
    return sibling_modules(source, Path(path).parent)
