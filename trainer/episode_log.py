"""Episodes on disk, one a line: `episodes.jsonl` and `rollouts-rank<N>.jsonl`."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Any, BinaryIO, Self, get_args, get_origin

from kernel_env.v1.verdict_pb2 import Stage
from kernel_env.verdicts import stage_name
from trainer.run.episodes import Episode, LoggedTurn

FORMAT_VERSION = 1
SCORING_LOG = "episodes.jsonl"
ROLLOUT_LOGS = "rollouts-rank*.jsonl"
_STAGES = frozenset(map(stage_name, Stage.values()))
_VERDICT_FIELDS = frozenset({"stage", "speedup", "code", "code_sha", "suspicious", "gpu_id"})
_HISTORY_FIELDS = ("reward", "correct", "truncated", "stage", "speedup", "code_sha", "suspicious")
_SCAN_BYTES = 1 << 16


class EpisodeLogError(ValueError):
    """A log that can't be read. The message names the file and the line."""


def rollouts_path(run_dir: Path, rank: int) -> Path:
    return run_dir / f"rollouts-rank{rank}.jsonl"


def log_paths(run: Path) -> list[Path]:
    """The logs of a baseline or training run, given its folder or one of its files."""
    if run.is_file():
        return [run]
    if not run.exists():
        raise EpisodeLogError(f"{run}: no such file or folder")
    paths = [*run.glob(SCORING_LOG), *sorted(run.glob(ROLLOUT_LOGS))]
    if not paths:
        raise EpisodeLogError(f"{run} has no {SCORING_LOG} and no rollouts-rank<N>.jsonl")
    return paths


def read_run(run: Path) -> Iterator[Episode]:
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
        self._file.write(json.dumps(_episode_to_json(episode), allow_nan=False).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _is_torn(line: bytes) -> bool:
    # No writer leaves a bare CR, and a whole log with such line ends must not pass for one torn line.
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


def _json_types(annotation: Any) -> tuple[type, ...]:
    """The types that `json.loads` may give for a field."""
    if container := {tuple: list, Mapping: dict}.get(get_origin(annotation)):
        return (container,)
    types = get_args(annotation) or (annotation,)
    return (*types, int) if float in types else types


_EPISODE_TYPES = {field.name: _json_types(field.type) for field in fields(Episode)}
_TURN_TYPES = {field.name: _json_types(field.type) for field in fields(LoggedTurn)}


def _episode_to_json(episode: Episode) -> dict[str, object]:
    turns = [
        {name: getattr(turn, name) for name in _TURN_TYPES if turn.stage or name not in _VERDICT_FIELDS}
        for turn in episode.turns
    ]
    history = [
        {"turn": number} | {name: turn[name] for name in _HISTORY_FIELDS if name in turn}
        for number, turn in enumerate(turns, 1)
    ]
    record = {name: getattr(episode, name) for name in _EPISODE_TYPES if name != "turns"}
    return {"format_version": FORMAT_VERSION, **record, "history": history, "turns": turns}


def _episode_from_json(record: object) -> Episode:
    if not isinstance(record, dict) or "turns" not in record:
        raise ValueError("not an episode: expected an object with `turns`")
    if (version := record.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ValueError(f"format version {version!r} needs a newer kernel-env")
    values = _checked_fields(record, _EPISODE_TYPES)
    if not 0 <= (values.get("discount") or 0) <= 1:
        raise ValueError("`discount` must be from 0 to 1")
    values["turns"] = tuple(map(_turn_from_json, values["turns"]))
    return Episode(**values)


def _turn_from_json(record: object) -> LoggedTurn:
    if not isinstance(record, dict) or "reward" not in record:
        raise ValueError("not a turn: expected an object with `reward`")
    turn = LoggedTurn(**_checked_fields(record, _TURN_TYPES))
    if turn.stage is not None and turn.stage not in _STAGES:
        raise ValueError(f"unknown stage {turn.stage[:40]!r}")
    numbers = (turn.reward, turn.speedup or 0, *turn.reward_parts.values())
    if not all(type(number) in (int, float) and math.isfinite(number) for number in numbers):
        raise ValueError("rewards and speedups must be finite numbers")
    return turn


def _checked_fields(record: Mapping[str, object], types: Mapping[str, tuple[type, ...]]) -> dict[str, Any]:
    values = {name: value for name, value in record.items() if name in types}
    for name, value in values.items():
        if type(value) not in types[name]:
            expected = " or ".join("null" if kind is NoneType else kind.__name__ for kind in types[name])
            raise ValueError(f"`{name}` must be {expected}, not {type(value).__name__}")
    return values
