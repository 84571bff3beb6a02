"""What a child may do, and the layers that hold it to that."""

import os
import resource
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evaluator_service.sandbox import linux
from evaluator_service.sandbox.errors import SandboxUnavailable
from evaluator_service.sandbox.file_rules import FileRules, has_landlock
from evaluator_service.sandbox.readable import ReadablePaths

__all__ = ["Confinement", "Confiner", "SandboxUnavailable", "layers_in_force"]

MAX_FILE_BYTES = 64 * 2**20
MAX_OPEN_FILES = 32
_NEEDS = {"landlock": "Linux 5.19 or later with Landlock enabled", "seccomp": "libseccomp"}


@dataclass(frozen=True)
class Confinement:
    # Address space on top of what the warm server maps. Not enforced with `gpu`.
    memory_bytes: int
    # May start threads, and programs that come with Python's packages, such as Triton's ptxas.
    may_execute: bool = False
    # May use the GPU, threads and the system's compilers. For the operator's own code only.
    gpu: bool = False
    # Go without the layers that this machine lacks.
    allow_weak: bool = False


def _has_seccomp() -> bool:
    try:
        import pyseccomp  # noqa: F401
    except (RuntimeError, OSError):  # How it reports a missing libseccomp.
        return False
    return linux.has_seccomp()


def layers_in_force(allow_weak: bool) -> list[str]:
    present = {"landlock": has_landlock(), "seccomp": _has_seccomp()}
    missing = [f"{layer} (it needs {_NEEDS[layer]})" for layer, found in present.items() if not found]
    if missing and not allow_weak:
        raise SandboxUnavailable(
            f"The sandbox lacks {' and '.join(missing)}, so a candidate could harm this machine. "
            "Pass --allow-weak-sandbox to accept that risk."
        )
    return [*filter(present.__getitem__, present), "rlimits", "no-capabilities", "clean-environment"]


class Confiner:
    """Does the slow preparation once, in the fork server, so that each child has little left to do."""

    def __init__(
        self, confinement: Confinement, scratch_root: Path, *, home: Path, python_path: Iterable[Path]
    ) -> None:
        layers = layers_in_force(confinement.allow_weak)
        may_execute, gpu = confinement.may_execute, confinement.gpu
        self._gpu = gpu
        self._files = self._syscalls = None
        if "landlock" in layers:
            readable = ReadablePaths(gpu=gpu, home=home, python_path=python_path)
            self._files = FileRules(readable, scratch_root, may_execute=may_execute, gpu=gpu)
        if "seccomp" in layers:
            from evaluator_service.sandbox.syscalls import SyscallFilter

            self._syscalls = SyscallFilter(may_execute=may_execute, gpu=gpu)
        self._limits = {resource.RLIMIT_CORE: 0}
        if not gpu:
            mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            self._limits[resource.RLIMIT_AS] = mapped_bytes + confinement.memory_bytes
            self._limits[resource.RLIMIT_FSIZE] = MAX_FILE_BYTES
            self._limits[resource.RLIMIT_NOFILE] = MAX_OPEN_FILES

    def confine(self, scratch: Path) -> None:
        """Confines the calling process, which must have one thread, for good."""
        linux.drop_privileges()
        if not self._gpu:
            linux.forbid_core_dumps()
        if self._files:
            self._files.enforce(scratch)
        for kind, wanted in self._limits.items():
            _, ceiling = resource.getrlimit(kind)
            limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
            resource.setrlimit(kind, (limit, limit))
        if self._syscalls:
            self._syscalls.enforce()
        # Root without capabilities can't read a Python in another user's home. A later import that
        # failed for that reason would be blamed on the candidate.
        for module_file in (os.__file__, __file__):
            os.close(os.open(module_file, os.O_RDONLY))
