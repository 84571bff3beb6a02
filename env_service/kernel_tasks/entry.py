"""What the catalog knows about a task before its source is read."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.verdicts import MAX_CODE_BYTES

_LEVEL = re.compile(r"level_?([0-9]{1,6})", re.IGNORECASE)


def level_named(folder: str) -> int | None:
    """The N of "levelN"."""
    match = _LEVEL.fullmatch(folder)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class TaskEntry:
    id: str
    # None for a task that came without one.
    level: int | None
    # The file, or the file and row, for the operator's eyes.
    origin: str
    read: Callable[[], str]
    # Given the source, finds the modules that it imports from beside it. Raises ValueError with the cause.
    find_modules: Callable[[str], Mapping[str, str]] | None = None

    @cached_property
    def source(self) -> str:
        """Read once, so that an edit can't change a running episode. FAILED_PRECONDITION if unreadable."""
        try:
            source = self.read()
            size = len(source.encode())
        except OSError as error:
            raise self._broken(error.strerror or "it can't be read") from error
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise self._broken(f"{Path(self.origin).name} is not UTF-8 text ({error})") from error
        if size > MAX_CODE_BYTES:
            raise self._broken(f"it is over {MAX_CODE_BYTES // 1024} KiB")
        if not source.strip():
            raise self._broken("it is empty")
        return source

    @cached_property
    def modules(self) -> Mapping[str, str]:
        """Read once, like the source. FAILED_PRECONDITION if one can't be used."""
        try:
            return self.find_modules(self.source) if self.find_modules else {}
        except ValueError as error:
            raise self._broken(str(error)) from error

    def task(self) -> KernelTask:
        return KernelTask(id=self.id, source=self.source, modules=self.modules)

    def _broken(self, why: str) -> StatusError:
        return StatusError(StatusCode.FAILED_PRECONDITION, f"task {self.id} is broken: {why}")


@dataclass(frozen=True)
class Skipped:
    """A file, row or task that was left out."""

    what: str
    why: str
