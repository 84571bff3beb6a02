"""Keeps a folder to one run, scoring or training: one writer at a time, and one set of settings."""

import fcntl
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kernel_env.errors import SetupError

FORMAT_VERSION = 1
SCORING_SETTINGS = "run.json"
TRAINING_SETTINGS = "train.json"


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Locks the folder, which it makes if need be. A second run that tries to is refused."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another run is writing to {folder}") from None
        yield
    finally:
        os.close(lock)


def write_record(path: Path, values: Mapping[str, object]) -> None:
    """Replaces an earlier record, but never a user's own file of that name."""
    if path.exists():
        read_record(path)
    fresh = path.with_name(f".{path.name}.new")
    fresh.write_text(json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2) + "\n")
    fresh.replace(path)


def refuse_changes(
    path: Path,
    settings: Mapping[str, object],
    ignore: Collection[str] = (),
    if_recorded: Collection[str] = (),
) -> None:
    """Raises unless `path` records these very settings.

    Names in `ignore` are not compared, and those in `if_recorded` only if the file has them.
    """
    if not path.is_file():
        raise SetupError(f"{path.parent} holds a run but no {path.name} to compare with: give another --out")
    # As they would be read back, with lists for tuples.
    recorded, wanted = read_record(path), json.loads(json.dumps(settings))
    ignore = {*ignore, *(name for name in if_recorded if name not in recorded)}
    changes = [
        f"{name} was {json.dumps(recorded.get(name))} and is now {json.dumps(wanted.get(name))}"
        for name in wanted | recorded
        if name not in ignore and recorded.get(name) != wanted.get(name)
    ]
    if changes:
        raise SetupError(
            f"{path.parent} holds a run with other settings ({'; '.join(changes)}): "
            "repeat those to resume it, or give another --out"
        )


def run_settings(run: Path) -> dict[str, Any]:
    """What a run recorded of its settings, given its folder or one of its logs. Empty if nothing."""
    folder = run.parent if run.is_file() else run
    for name in (SCORING_SETTINGS, TRAINING_SETTINGS):
        # A file of that name may be another tool's.
        with suppress(FileNotFoundError, SetupError):
            return read_record(folder / name)
    return {}


def read_record(path: Path) -> dict[str, Any]:
    """What `write_record` wrote. Any other file raises `SetupError`."""
    try:
        recorded = json.loads(path.read_bytes())
    except ValueError as error:
        raise SetupError(f"{path}: {error}") from error
    if not isinstance(recorded, dict) or recorded.pop("format_version", None) != FORMAT_VERSION:
        raise SetupError(f"{path} was not written by kernel-env, or needs a newer one")
    return recorded
