"""The messages between the service and a fork server. No child's data travels this way."""

import enum
import struct
from dataclasses import dataclass
from pathlib import Path

from evaluator_service.sandbox.confinement import Confinement


@dataclass(frozen=True)
class Settings:
    """The first message, pickled by the service."""

    module: str
    confinement: Confinement | None
    scratch_root: Path
    service_pid: int
    # The service's own, which the fork server's environment does not show.
    home: Path
    python_path: tuple[Path, ...]


class Event(enum.IntEnum):
    WARM = 0
    FORKED = 1  # With the process id.
    FORK_FAILED = 2  # With the error number.
    ENDED = 3  # With the exit code, which is negative for a signal.


MAX_SETTINGS_BYTES = 2**17
# The child's number. Its channel and output descriptors come along.
FORK_REQUEST = struct.Struct("q")
# An event, the child's number and the event's value.
REPORT = struct.Struct("qqq")
