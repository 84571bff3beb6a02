"""Makes a catalog's entry of one definition and its workloads, or says why it can't."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from env_service.kernel_tasks.entry import Skipped, TaskEntry
from env_service.kernel_tasks.published.draft import Draft
from env_service.kernel_tasks.published.render import render
from env_service.kernel_tasks.published.schema import Definition, Workload

# SOL-ExecBench's subsets.
_LEVEL = re.compile(r"L([0-9])\b")


def entry_for(
    task_id: str,
    origin: str,
    row: Mapping[str, object],
    workload_rows: Iterable[object],
    folder: Path,
    every_workload: bool,
) -> Iterator[TaskEntry | Skipped]:
    if not task_id.isprintable():
        yield Skipped(ascii(origin), "its name is not printable UTF-8")
        return
    workloads = []
    for number, each in enumerate(workload_rows, 1):
        try:
            # FlashInfer-Bench wraps each workload in a trace.
            workloads.append(
                Workload.model_validate(each.get("workload", each) if isinstance(each, dict) else each)
            )
        except ValidationError as error:
            yield Skipped(f"workload {number} of {task_id}", _cause(error))
    try:
        draft = Draft(Definition.model_validate(row), workloads, folder)
        source = render(draft, draft.workloads(every=every_workload))
    except (ValueError, RecursionError) as error:
        yield Skipped(task_id, _cause(error))
        return
    level = _LEVEL.match(task_id)
    yield TaskEntry(task_id, int(level[1]) if level else None, origin, source.__str__)


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    place = ascii(".".join(map(str, first["loc"])))[1:-1][:100]
    return f"{place}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")
