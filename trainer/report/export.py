"""Writes each task's best kernel as a Python file, and never over a file that someone has edited."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_env.errors import SetupError
from trainer.report.kernels import BestKernel, file_names, keep_best
from trainer.run.record import read_record, write_record

INDEX_FILE = "index.json"


@dataclass(frozen=True)
class Exported:
    """What an export did."""

    written: int
    # Files that are not as an earlier export wrote them. Their tasks' kernels were not written.
    left_alone: list[Path]


def export_kernels(kernels: Iterable[BestKernel], folder: Path) -> Exported:
    """Writes the kernels exactly as they were judged. The index keeps each file's digest, to notice edits."""
    best: dict[str, BestKernel] = {}
    for kernel in kernels:
        keep_best(best, kernel)
    folder.mkdir(parents=True, exist_ok=True)
    # The index is updated and not replaced, so that earlier exports and the user's notes stay in it.
    index, entries = _read_index(folder / INDEX_FILE)
    left_alone = []
    for task_id, name in sorted(file_names(best).items()):
        path, code, entry = folder / name, best[task_id].code.encode(errors="replace"), entries.get(name, {})
        if not _may_write(path, ours={_digest(code), entry.get("sha256")}):
            left_alone.append(path)
            continue
        path.write_bytes(code)
        facts = {key: value for key, value in vars(best[task_id]).items() if key not in ("code", "position")}
        entries[name] = entry | {"file": name, **facts, "sha256": _digest(code)}
    write_record(folder / INDEX_FILE, index | {"kernels": list(entries.values())})
    return Exported(len(best) - len(left_alone), left_alone)


def _read_index(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The whole index, and its entries by file name."""
    index = read_record(path) if path.exists() else {"kernels": []}
    try:
        return index, {entry["file"]: entry for entry in index["kernels"]}
    except (LookupError, TypeError):
        raise SetupError(f"{path} is not the index of an export: give another --export") from None


def _may_write(path: Path, ours: set[str | None]) -> bool:
    # Writing to a link would change a file elsewhere.
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and _digest(path.read_bytes()) in ours)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
