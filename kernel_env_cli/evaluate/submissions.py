"""Finds the tasks and the code that `kernel-env evaluate` is asked to judge."""

from collections.abc import Sequence
from pathlib import Path

from env_service.kernel_tasks.catalog import load_catalog
from kernel_env.batches import Submission, find_file, read_candidate
from kernel_env.errors import SetupError
from kernel_env.v1.task_pb2 import KernelTask

INLINE = "<inline>"


class Sources:
    """Finds tasks and code. A relative path starts at `folder`, or failing that at the working folder."""

    def __init__(self, task_paths: Sequence[Path], folder: Path = Path()) -> None:
        self._catalog = load_catalog(task_paths)
        self._folder = folder
        self._task_files: dict[Path, KernelTask] = {}

    def task(self, name: str) -> KernelTask:
        """The task that is given as its source, as a file or by its id."""
        if "\n" in name.strip():
            return KernelTask(id=INLINE, source=name)
        name = name.strip()
        if path := find_file(name, self._folder):
            if path not in self._task_files:
                self._task_files[path] = _task_in(path)
            return self._task_files[path]
        if name.lower().endswith(".py") and name[:-3] not in self._catalog:
            raise SetupError(f"{name}: no such task file")
        return self._catalog.task(name.removesuffix(".py"))

    def owns(self, task: KernelTask) -> bool:
        """Whether the user named this task as a file or an id. Source inside a batch may be anyone's."""
        return task.id != INLINE

    def code(self, submission: Submission) -> str:
        """The candidate's source."""
        return read_candidate(submission, self._folder)


def _task_in(path: Path) -> KernelTask:
    catalog = load_catalog([path])
    if len(catalog) > 1:
        raise SetupError(f"{path} holds {len(catalog)} tasks: give it to --tasks, and name one by its id")
    return catalog.task(catalog.ids[0])
