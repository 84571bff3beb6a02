"""Episodes on disk, one a line: `episodes.jsonl` and `rollouts-rank<N>.jsonl`."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import BinaryIO, Self

from pydantic import TypeAdapter, ValidationError

from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.validation import first_problem

FORMAT_VERSION = 1
SCORING_LOG = "episodes.jsonl"
ROLLOUT_LOGS = "rollouts-rank*.jsonl"
_EPISODE = TypeAdapter(Episode)
_EPISODE_FIELDS = [field.name for field in fields(Episode) if field.name != "turns"]
_TURN_FIELDS = [field.name for field in fields(LoggedTurn)]
_VERDICT_FIELDS = frozenset({"stage", "speedup", "code", "code_sha", "suspicious", "gpu_id"})
_PROTOCOL_FIELDS = frozenset({"kernelbench", "refusal"})
_HISTORY_FIELDS = ("reward", "correct", "truncated", "stage", "speedup", "code_sha", "suspicious")
_SCAN_BYTES = 1 << 16


class EpisodeLogError(ValueError):
    """A log that can't be read. The message names the file and the line."""


def rollouts_path(run_dir: Path, rank: int) -> Path:
    """The log that one process of a training run writes."""
    return run_dir / f"rollouts-rank{rank}.jsonl"


def log_paths(run: Path) -> list[Path]:
    """The logs of a scoring or training run, given its folder or one of its files."""
    if run.is_file():
        return [run]
    if not run.exists():
        raise EpisodeLogError(f"{run}: no such file or folder")
    paths = [*run.glob(SCORING_LOG), *sorted(run.glob(ROLLOUT_LOGS))]
    if not paths:
        raise EpisodeLogError(f"{run} has no {SCORING_LOG} and no rollouts-rank<N>.jsonl")
    return paths


def read_run(run: Path) -> Iterator[Episode]:
    """Streams every episode of a run, given its folder or one of its logs."""
    for path in log_paths(run):
        yield from read_episodes(path)


def read_episodes(path: Path) -> Iterator[Episode]:
    """Streams a log. A torn last line, as a killed writer leaves, is skipped; other damage is an error."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip() or _is_torn(line):
                continue
            try:
                yield _episode_from_json(json.loads(line))
            except (ValueError, OverflowError, RecursionError) as error:
                raise EpisodeLogError(f"{path}, line {number}: {error}") from error


def keep_episodes(path: Path, keep: Callable[[Episode], bool]) -> None:
    """Rewrites a log with only the episodes that `keep` accepts. An interrupt leaves the old log whole."""
    fresh = path.with_name(f".{path.name}.new")
    fresh.unlink(missing_ok=True)
    with EpisodeWriter(fresh) as writer:
        for episode in filter(keep, read_episodes(path)):
            writer.write(episode)
    fresh.replace(path)


class EpisodeWriter:
    """Appends to a log. Once `write` returns, the episode outlasts a kill of this process."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a+b")
        _mend_last_line(self._file)

    def write(self, episode: Episode) -> None:
        # Not pydantic's JSON, which refuses half a surrogate pair. A model's text can hold one.
        line = json.dumps(_episode_to_json(episode), allow_nan=False, default=asdict)
        self._file.write(line.encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _is_torn(line: bytes) -> bool:
    """Whether this is a last line that its writer did not finish."""
    # A log saved with bare CR line ends reads as one long line. That is damage, and must not be skipped.
    if line.endswith(b"\n") or b"\r" in line:
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def _mend_last_line(file: BinaryIO) -> None:
    """Drops a torn line, or ends a whole one, so that the next episode starts a line of its own."""
    start = file.seek(0, os.SEEK_END)
    newline = -1
    while start and newline < 0:
        size = min(start, _SCAN_BYTES)
        start = file.seek(start - size)
        newline = file.read(size).rfind(b"\n")
    start = file.seek(start + newline + 1)
    if _is_torn(file.read()):
        file.truncate(start)
    else:
        file.write(b"\n")


def _episode_to_json(episode: Episode) -> dict[str, object]:
    turns = [{name: getattr(turn, name) for name in _fields_of(turn)} for turn in episode.turns]
    history = [
        {"turn": number} | {name: turn[name] for name in _HISTORY_FIELDS if name in turn}
        for number, turn in enumerate(turns, 1)
    ]
    record = {name: getattr(episode, name) for name in _EPISODE_FIELDS}
    return {"format_version": FORMAT_VERSION, **record, "history": history, "turns": turns}


def _fields_of(turn: LoggedTurn) -> list[str]:
    """Without those that only other kinds of turn have."""
    if turn.kernelbench:
        return _TURN_FIELDS
    left_out = _PROTOCOL_FIELDS if turn.stage else _PROTOCOL_FIELDS | _VERDICT_FIELDS
    return [name for name in _TURN_FIELDS if name not in left_out]


def _episode_from_json(record: object) -> Episode:
    if not isinstance(record, dict) or "turns" not in record:
        raise ValueError("not an episode: expected an object with `turns`")
    if (version := record.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ValueError(f"format version {version!r} needs a newer kernel-env")
    try:
        episode = _EPISODE.validate_python(record)
    except ValidationError as error:
        raise ValueError("`{}` {}".format(*first_problem(error))) from None
    # Else the log of another tool, whose turns have none of our fields, would read as all failures.
    if not all("reward" in turn for turn in record["turns"]):
        raise ValueError("not a turn: expected an object with `reward`")
    return episode
