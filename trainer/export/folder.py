"""Writes each task's best kernel as a package, and never over a file that someone has edited."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_env.errors import SetupError
from trainer.export.package import KERNEL_FILE, package_files
from trainer.report.kernels import BestKernel, file_names, keep_best
from trainer.run.record import read_record, write_record

INDEX_FILE = "index.json"
_NOT_IN_INDEX = ("code", "position", "task_source", "task_modules")


@dataclass(frozen=True)
class Exported:
    """What an export did."""

    # The packages' folders.
    written: list[Path] = field(default_factory=list)
    # A sentence for each task that was not exported.
    refusals: list[str] = field(default_factory=list)


def export_kernels(kernels: Iterable[BestKernel], folder: Path) -> Exported:
    """Writes a package for each task. The index keeps each file's digest, to notice edits."""
    best: dict[str, BestKernel] = {}
    for kernel in kernels:
        keep_best(best, kernel)
    folder.mkdir(parents=True, exist_ok=True)
    # The index is updated and not replaced, so that earlier exports and the user's notes stay in it.
    index, entries = _read_index(folder / INDEX_FILE)
    exported = Exported()
    for task_id, file_name in sorted(file_names(best).items()):
        package = folder / file_name.removesuffix(".py")
        try:
            entry = _export(best[task_id], package, entries.get(package.name, {}))
        except SetupError as why:
            exported.refusals.append(f"Did not export {task_id!r}: {why}.")
        else:
            entries[package.name] = entry
            exported.written.append(package)
    write_record(folder / INDEX_FILE, index | {"kernels": list(entries.values())})
    return exported


def _export(kernel: BestKernel, package: Path, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Writes the whole package or none of it, and gives its entry for the index."""
    contents = package_files(package.name, kernel)
    digests = {name: _digest(content) for name, content in sorted(contents.items())}
    # Earlier releases wrote the bare kernel under this name, and the package would hide it from imports.
    bare = package.with_suffix(".py")
    ours = {package / name: {digests[name], earlier.get("files", {}).get(name)} for name in contents}
    ours[bare] = {digests[KERNEL_FILE], earlier.get("sha256")}
    folders = sorted({package / folder for name in contents for folder in Path(name).parents})
    in_the_way = [folder for folder in folders if folder.is_symlink() or folder.is_file()]
    for path in in_the_way or [path for path in ours if not _may_write(path, ours[path])]:
        raise SetupError(
            f"left {path} alone, since it may have been edited. Move it away to export that task"
        )
    for folder in folders:
        folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        (package / name).write_bytes(content)
    bare.unlink(missing_ok=True)
    facts = {key: value for key, value in vars(kernel).items() if key not in _NOT_IN_INDEX}
    file = f"{package.name}/{KERNEL_FILE}"
    return {**earlier, "file": file, **facts, "sha256": digests[KERNEL_FILE], "files": digests}


def _read_index(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The whole index, and its entries by the name under which each is imported."""
    index = read_record(path) if path.exists() else {"kernels": []}
    try:
        return index, {Path(entry["file"]).parts[0].removesuffix(".py"): entry for entry in index["kernels"]}
    except (LookupError, TypeError):
        raise SetupError(f"{path} is not the index of an export: give another folder") from None


def _may_write(path: Path, ours: set[str | None]) -> bool:
    # Writing to a link would change a file elsewhere.
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and _digest(path.read_bytes()) in ours)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
