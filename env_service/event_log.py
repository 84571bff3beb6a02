"""A JSON Lines file with a line for each reset and step."""

import asyncio
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path

import structlog

from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import Observation

log = structlog.get_logger()


class EventLog:
    """A failed write is logged and fails no step: the store, not this file, is the record."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser()
        self._lines: list[str] = []
        self._failing = False
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("a+b", buffering=0)
            size = os.fstat(self._file.fileno()).st_size
            self._mid_line = size > 0 and os.pread(self._file.fileno(), 1, size - 1) != b"\n"
        except OSError as error:
            raise SetupError(f"can't open the event log {path}: {error.strerror}") from error

    def add(self, environment: str, observation: Observation, fields: Mapping[str, object]) -> None:
        """Queues a line. The lines of one pass of the event loop are written together."""
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._flush)
        event = {
            "event": "step" if observation.turn else "reset",
            "time": round(time.time(), 3),
            "environment": environment,
            "episode_id": observation.episode_id,
            "task_id": observation.task_id,
            "turn": observation.turn,
            "reward": observation.reward,
            "done": observation.done,
            **fields,
        }
        self._lines.append(json.dumps(event, default=str) + "\n")

    def close(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        if not self._lines:
            return
        # A line that a crash or a full disk cut short must not spoil the next one.
        data = ("\n" * self._mid_line + "".join(self._lines)).encode()
        self._lines.clear()
        try:
            while data:
                written = self._file.write(data)
                self._mid_line = not data[:written].endswith(b"\n")
                data = data[written:]
        except OSError as error:
            if not self._failing:
                log.error("event_log_write_failed", path=str(self._path), error=error.strerror)
        self._failing = bool(data)
