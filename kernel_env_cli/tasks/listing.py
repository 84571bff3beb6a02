"""Chooses and prints the tasks of `kernel-env tasks`."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from env_service.kernel_tasks.catalog import Catalog, TaskEntry, load_catalog
from env_service.splits import split_of
from kernel_env.errors import StatusError
from kernel_env.service_options import MOCK, ServiceOptions
from kernel_env.task_choice import TaskChoice, level_difficulty, split_name
from kernel_env.v1.env_pb2 import TaskSummary

_MAX_ID_COLUMN = 80


def choose(catalog: Catalog, ids: Iterable[str], choice: TaskChoice) -> list[TaskEntry]:
    """The kernel tasks that the choice keeps, of the named ones, or with no ids, of all."""
    entries = map(catalog.entry, dict.fromkeys(ids) or catalog.ids)
    listed = [
        TaskSummary(id=each.id, split=split_of(each.id), difficulty=level_difficulty(each.level))
        for each in entries
    ]
    return [catalog.entry(task.id) for task in choice.of(listed)]


def load(paths: Sequence[Path]) -> Catalog:
    """The tasks under these paths. It says on standard error which files were skipped."""
    catalog = load_catalog(paths)
    for note in catalog.skipped_notes():
        print(note, file=sys.stderr)
    return catalog


def offered(environment: str, paths: Sequence[Path], ids: Sequence[str] = ()) -> list[TaskSummary]:
    """The named tasks, or all, as a service lists them. Listing judges nothing, so the mock will do."""
    from kernel_env.env_client import EnvClient
    from kernel_env.local import local_services

    options = ServiceOptions(environment=environment, tasks=paths, evaluator=MOCK)
    with local_services(options) as services, EnvClient(services.env) as env:
        listed = {task.id: task for task in env.list_tasks()}
    if unknown := [task_id for task_id in ids if task_id not in listed]:
        raise ValueError(f"the {environment} environment lists no task {unknown[0]!r}")
    return [listed[task_id] for task_id in dict.fromkeys(ids or listed)]


def print_offered(tasks: Sequence[TaskSummary], *, as_json: bool) -> None:
    """Prints any environment's tasks, with their difficulty and split."""
    if not as_json:
        _print_table("difficulty", {task.id: task.difficulty or "-" for task in tasks})
        return
    for task in tasks:
        print(json.dumps({"id": task.id, "difficulty": task.difficulty, "split": _split(task.id)}))


def print_kernel_tasks(entries: Sequence[TaskEntry], *, as_json: bool, with_source: bool) -> None:
    """Prints kernel tasks, with their level and split. With `with_source`, --tasks can read the output."""
    if not (as_json or with_source):
        _print_table(
            "level", {entry.id: "-" if entry.level is None else str(entry.level) for entry in entries}
        )
        return
    for entry in entries:
        try:
            last = _python_of(entry) if with_source else {"origin": entry.origin}
        except StatusError as error:
            print(error.message, file=sys.stderr)
        else:
            print(json.dumps({"id": entry.id, "level": entry.level, "split": _split(entry.id), **last}))


def _python_of(entry: TaskEntry) -> dict[str, object]:
    return {"source": entry.source, **({"modules": entry.modules} if entry.modules else {})}


def _print_table(heading: str, values: dict[str, str]) -> None:
    width = min(_MAX_ID_COLUMN, max(map(len, values)))
    print(f"{'id':{width}}  {heading}  split")
    for task_id, value in values.items():
        print(f"{task_id:{width}}  {value:{len(heading)}}  {_split(task_id)}")


def _split(task_id: str) -> str:
    return split_name(split_of(task_id))
