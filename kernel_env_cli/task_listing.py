"""Chooses and prints the tasks of `kernel-env tasks`."""

import json
import random
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from env_service.kernel_tasks.catalog import Catalog, TaskEntry, load_catalog
from env_service.splits import split_of
from kernel_env.errors import StatusError
from kernel_env.service_options import MOCK, ServiceOptions
from kernel_env.v1.env_pb2 import SPLIT_EVAL, TaskSummary

_MAX_ID_COLUMN = 80
_Task = TypeVar("_Task", TaskEntry, TaskSummary)


@dataclass(frozen=True)
class Choice:
    split: str
    match: str
    sample: int | None
    seed: int

    def of(self, tasks: Iterable[_Task], levels: Sequence[int] | None = None) -> list[_Task]:
        if self.split.lower() not in ("", "train", "eval"):
            raise ValueError(f"--split takes train or eval, not {self.split!r}")
        every = list(tasks)
        kept = [
            task
            for task in every
            if (not levels or getattr(task, "level", None) in levels)
            and self.match.lower() in task.id.lower()
            and (not self.split or _split(task.id) == self.split.lower())
        ]
        if not kept:
            raise ValueError(f"the filters leave none of the {len(every)} tasks")
        if self.sample is None or self.sample >= len(kept):
            return kept
        drawn = random.Random(self.seed).sample(range(len(kept)), self.sample)
        return [kept[index] for index in sorted(drawn)]


def load(paths: Sequence[Path]) -> Catalog:
    catalog = load_catalog(paths)
    for note in catalog.skipped_notes():
        print(note, file=sys.stderr)
    return catalog


def offered(environment: str, paths: Sequence[Path]) -> list[TaskSummary]:
    """As a service lists them. That judges nothing, so the mock will do."""
    from kernel_env.env_client import EnvClient
    from kernel_env.local import local_services

    options = ServiceOptions(environment=environment, tasks=paths, evaluator=MOCK)
    with local_services(options) as services, EnvClient(services.env) as env:
        return list(env.list_tasks())


def print_offered(tasks: Sequence[TaskSummary], *, as_json: bool) -> None:
    if not as_json:
        _print_table("difficulty", {task.id: task.difficulty or "-" for task in tasks})
        return
    for task in tasks:
        print(json.dumps({"id": task.id, "difficulty": task.difficulty, "split": _split(task.id)}))


def print_kernel_tasks(entries: Sequence[TaskEntry], *, as_json: bool, with_source: bool) -> None:
    if not (as_json or with_source):
        _print_table(
            "level", {entry.id: "-" if entry.level is None else str(entry.level) for entry in entries}
        )
        return
    for entry in entries:
        try:
            last = {"source": entry.source} if with_source else {"origin": entry.origin}
        except StatusError as error:
            print(error.message, file=sys.stderr)
        else:
            print(json.dumps({"id": entry.id, "level": entry.level, "split": _split(entry.id), **last}))


def _print_table(heading: str, values: dict[str, str]) -> None:
    width = min(_MAX_ID_COLUMN, max(map(len, values)))
    print(f"{'id':{width}}  {heading}  split")
    for task_id, value in values.items():
        print(f"{task_id:{width}}  {value:{len(heading)}}  {_split(task_id)}")


def _split(task_id: str) -> str:
    return "eval" if split_of(task_id) == SPLIT_EVAL else "train"
