"""Where the tasks that ship in the package, and their solutions, live."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from env_service.kernel_tasks.entry import TaskEntry
from env_service.kernel_tasks.folders import find_tasks

STARTER = "starter"
SOLUTIONS_DIR = Path(__file__).with_name("solutions")


def starter_entries() -> Iterator[TaskEntry]:
    for entry in find_tasks(Path(__file__).with_name(STARTER)):
        if isinstance(entry, TaskEntry):
            yield replace(entry, id=f"{STARTER}/{entry.id.partition('/')[2]}")


def solution_path(task_id: str) -> Path:
    return SOLUTIONS_DIR / f"{task_id.partition('/')[2]}.py"
