"""The kernel tasks that a service offers, by id."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from grpc import StatusCode

from env_service.kernel_tasks.entry import Skipped, TaskEntry
from env_service.kernel_tasks.folders import find_tasks
from env_service.kernel_tasks.near_ids import NearIds
from env_service.kernel_tasks.python_files import read_python
from env_service.kernel_tasks.starters import STARTER, solution_path, starter_entries
from kernel_env.errors import StatusError
from kernel_env.v1.task_pb2 import KernelTask

__all__ = ["Catalog", "Skipped", "TaskEntry", "load_catalog", "starter_solution"]

_MAX_ID_CHARS_SHOWN = 100


class Catalog:
    """Iterates over its entries in natural order, path by path."""

    def __init__(self, entries: Iterable[TaskEntry], skipped: Sequence[Skipped] = ()) -> None:
        self._entries: dict[str, TaskEntry] = {}
        for entry in entries:
            first = self._entries.setdefault(entry.id, entry)
            if first.origin != entry.origin and first.task() != entry.task():
                raise StatusError(
                    StatusCode.INVALID_ARGUMENT,
                    f"two different tasks have the id {entry.id}: {first.origin} and {entry.origin}",
                )
        self.ids: tuple[str, ...] = tuple(self._entries)
        self.skipped: tuple[Skipped, ...] = tuple(skipped)
        self._why_skipped = {each.what: each.why for each in skipped}
        self._near_ids = NearIds(self.ids)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[TaskEntry]:
        return iter(self._entries.values())

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._entries

    def entry(self, task_id: str) -> TaskEntry:
        """NOT_FOUND, with near ids, if there is none."""
        if task_id not in self._entries:
            raise StatusError(StatusCode.NOT_FOUND, self._why_unknown(task_id[:_MAX_ID_CHARS_SHOWN]))
        return self._entries[task_id]

    def task(self, task_id: str) -> KernelTask:
        """NOT_FOUND for an unknown id, FAILED_PRECONDITION for a file that can't be read."""
        return self.entry(task_id).task()

    def owns(self, task: KernelTask) -> bool:
        """Whether the operator loaded this very task: the same id, source and modules.

        Precision and `backward` don't count, since they change none of the Python that runs.
        """
        try:
            entry = self._entries.get(task.id)
            return entry is not None and entry.source == task.source and entry.modules == dict(task.modules)
        except StatusError:
            return False

    def skipped_notes(self) -> list[str]:
        """A line for each reason that something was left out."""
        by_reason: dict[str, list[str]] = {}
        for skipped in self.skipped:
            by_reason.setdefault(skipped.why, []).append(skipped.what)
        return [
            f"skipped {what[0]}{f' and {len(what) - 1} more' if what[1:] else ''}: {why}"
            for why, what in by_reason.items()
        ]

    def _why_unknown(self, task_id: str) -> str:
        if why := self._why_skipped.get(task_id):
            return f"task {task_id} is not loaded: {why}"
        near = self._near_ids.find(task_id)
        hint = f"did you mean {', '.join(near)}?" if near else f"ids look like {', '.join(self.ids[:2])}"
        return f"no task {task_id!r} among the {len(self)} loaded; {hint}"


def load_catalog(paths: Sequence[Path | str] = ()) -> Catalog:
    """The tasks under the paths, or the starter tasks. INVALID_ARGUMENT for a path that has none."""
    entries: list[TaskEntry] = []
    skipped: list[Skipped] = []
    for path in paths or [STARTER]:
        found = [_unless_it_downloads(item) for item in _found_at(Path(path).expanduser())]
        tasks = [item for item in found if isinstance(item, TaskEntry)]
        left_out = [item for item in found if isinstance(item, Skipped)]
        if not tasks:
            nothing = (
                "it is empty"
                if Path(path).is_file()
                else "it has no .py, .jsonl or .parquet file, and no definition"
            )
            why = Catalog([], left_out).skipped_notes()[:3] or [nothing]
            raise StatusError(StatusCode.INVALID_ARGUMENT, f"no tasks in {path}: {'; '.join(why)}")
        entries += tasks
        skipped += left_out
    return Catalog(entries, skipped)


def starter_solution(task_id: str) -> str:
    """The source of a starter task's Triton solution. NOT_FOUND for any other task."""
    if task_id not in Catalog(starter_entries()):
        raise StatusError(StatusCode.NOT_FOUND, f"{task_id} has no solution: only starter tasks have one")
    return read_python(solution_path(task_id))


def _found_at(path: Path) -> Iterator[TaskEntry | Skipped]:
    if path.exists():
        return find_tasks(path)
    if str(path) == STARTER:
        return starter_entries()
    raise StatusError(StatusCode.INVALID_ARGUMENT, f"no tasks in {path}: no such file or folder")


def _unless_it_downloads(item: TaskEntry | Skipped) -> TaskEntry | Skipped:
    """Drops KernelBench's level 4, and keeps a level 4 of the user's own."""
    with suppress(StatusError):
        if isinstance(item, TaskEntry) and item.level == 4 and ".from_pretrained(" in item.source:
            return Skipped(item.id, "it downloads a model, and tasks run without a network")
    return item
