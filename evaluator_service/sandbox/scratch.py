"""Scratch folders: one for each child, under a locked root for each fork server."""

import contextlib
import errno
import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

MAX_SCRATCH_BYTES = 256 * 2**20
MAX_SCRATCH_ENTRIES = 2000
_MIN_FREE_BYTES = 32 * 2**20
_PREFIX = "kernel-env-scratch-"


class ScratchRoot:
    """Locked for as long as its service lives, which tells it from one that a killed service left."""

    def __init__(self) -> None:
        unlocked = Path(tempfile.mkdtemp(prefix="kernel-env-new-")).resolve()
        self._lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.path = unlocked.rename(unlocked.with_name(unlocked.name.replace("kernel-env-new-", _PREFIX)))

    def close(self) -> None:
        remove(self.path)
        os.close(self._lock)


def variables_for(folder: Path) -> dict[str, str]:
    names = ("HOME", "TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    return dict.fromkeys(names, str(folder))


def remove_stale_roots() -> None:
    for root in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # In use, another user's, or just removed.
            fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(fd).st_uid == os.geteuid():
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(root)
            finally:
                os.close(fd)


def remove(folder: Path) -> None:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # A child can leave folders that are unreadable, or nested deeper than `rmtree` goes.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], stderr=subprocess.DEVNULL, check=False)


def is_overfull(folder: Path) -> bool:
    """Whether a folder is past its limits, or has been made impossible to measure."""
    entries = size = 0
    unvisited = [str(folder)]
    while unvisited:
        try:
            with os.scandir(unvisited.pop()) as listing:
                for entry in listing:
                    entries += 1
                    with contextlib.suppress(FileNotFoundError):
                        size += entry.stat(follow_symlinks=False).st_size
                    if entries > MAX_SCRATCH_ENTRIES or size > MAX_SCRATCH_BYTES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        unvisited.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG):
                return True
            raise
    return False


def disk_is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    out_of_inodes = disk.f_files > 0 and disk.f_favail == 0
    return disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES or out_of_inodes
