"""What a search keeps in its folder, and what a resumed one does with it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from kernel_env.errors import SetupError
from kernel_env.task_text import task_digest
from kernel_env.v1.task_pb2 import KernelTask
from trainer.episode_log import ROLLOUT_LOGS, SCORING_LOG, read_episodes
from trainer.optimize.search import Search
from trainer.run.judge import Judge
from trainer.run.record import (
    SCORING_SETTINGS,
    TRAINING_SETTINGS,
    hold,
    read_record,
    refuse_changes,
    write_record,
)

SEARCH_SETTINGS = "optimize.json"
RESULT_FILE = "result.json"


@contextmanager
def claim(folder: Path, task: KernelTask, judge: Judge, lines: int) -> Iterator[Search]:
    """Holds the folder, and yields the search so far. Only the task and the judge must be as they were."""
    with hold(folder):
        if any(
            path for name in (SCORING_SETTINGS, TRAINING_SETTINGS, ROLLOUT_LOGS) for path in folder.glob(name)
        ):
            raise SetupError(f"{folder} holds a run of baseline or train: give another --out")
        log, result, record = folder / SCORING_LOG, folder / RESULT_FILE, folder / SEARCH_SETTINGS
        search = Search(lines, set(read_record(result).get("rejected", ())) if result.exists() else set())
        for episode in read_episodes(log) if log.exists() else ():
            search.note(episode)
        settings = {"task_sha": task_digest(task), **asdict(judge)}
        if search.turns:
            refuse_changes(record, settings)
        write_record(record, settings)
        yield search


def write_result(folder: Path, search: Search, winner: Mapping[str, object] | None) -> None:
    """Writes or replaces result.json."""
    values = {"turns": search.turns, "winner": winner, "rejected": sorted(search.rejected)}
    write_record(folder / RESULT_FILE, values)
