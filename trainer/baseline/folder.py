"""A baseline run's folder: one writer at a time, and never the episodes of two different runs."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from kernel_env.errors import SetupError
from trainer.baseline.settings import FORMAT_VERSION, SETTINGS_FILE, Settings, read_settings
from trainer.episode_log import BASELINE_LOG, keep_episodes, read_episodes
from trainer.episodes import Episode
from trainer.summary import Summary

SUMMARY_FILE = "summary.json"

# Gets a scored episode of the earlier run, and raises if the run must not go on.
Check = Callable[[Episode], None]


@contextmanager
def claim(
    folder: Path, settings: Settings, tasks: Sequence[str], count: int, check: Check
) -> Iterator[list[Episode]]:
    """Holds the folder, and yields its episodes, without their text.

    Failed episodes among the first `count` leave the log, since they will be played again.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another baseline run is writing to {folder}") from None
        yield _resume(folder, _record(settings, tasks), count, check)
    finally:
        os.close(lock)


def write_summary(folder: Path, summary: Summary) -> None:
    _write_json(folder / SUMMARY_FILE, {"format_version": FORMAT_VERSION, **asdict(summary)})


def _resume(folder: Path, wanted: dict[str, object], count: int, check: Check) -> list[Episode]:
    if any(folder.glob("rollouts-rank*.jsonl")):
        raise SetupError(f"{folder} holds a training run: give another --out")
    log = folder / BASELINE_LOG
    earlier = [episode.without_text() for episode in read_episodes(log)] if log.exists() else []
    if all(episode.error is not None for episode in earlier):
        # Nothing was scored, as after a mistyped model, so there is nothing to mix with.
        log.write_bytes(b"")
        _write_json(folder / SETTINGS_FILE, wanted)
        return []
    _refuse_changes(folder, wanted)
    check(next(episode for episode in read_episodes(log) if episode.error is None))

    def stays(episode: Episode) -> bool:
        return episode.error is None or (episode.index or 0) >= count

    if not all(map(stays, earlier)):
        keep_episodes(log, stays)
    return list(filter(stays, earlier))


def _record(settings: Settings, tasks: Sequence[str]) -> dict[str, object]:
    values = asdict(settings)
    scoring = values.pop("scoring")
    digest = hashlib.sha256(json.dumps(sorted(tasks)).encode()).hexdigest()[:16]
    record = {"format_version": FORMAT_VERSION, **values, **scoring, "task_list": f"{len(tasks)}:{digest}"}
    # As it will be read back, with lists for tuples.
    return json.loads(json.dumps(record))


def _refuse_changes(folder: Path, wanted: dict[str, object]) -> None:
    recorded = read_settings(folder)
    if recorded is None:
        raise SetupError(f"{folder} has episodes but no {SETTINGS_FILE} to compare with: give another --out")
    changes = [
        f"{name} was {json.dumps(recorded.get(name))} and is now {json.dumps(wanted.get(name))}"
        for name in wanted | recorded
        if recorded.get(name) != wanted.get(name)
    ]
    if changes:
        raise SetupError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}): "
            "repeat those to resume it, or give another --out"
        )


def _write_json(path: Path, value: object) -> None:
    fresh = path.with_name(f".{path.name}.new")
    fresh.write_text(json.dumps(value, indent=2) + "\n")
    fresh.replace(path)
