"""Gives up on a device that does not come back. Nothing but ending the process stops a running kernel."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

POLL_S = 0.02


class Watchdog:
    def __init__(self, give_up: Callable[[Exception], NoReturn]) -> None:
        self._give_up = give_up
        self._lock = threading.Lock()
        self._armed: tuple[float, Callable[[], Exception]] | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    @contextlib.contextmanager
    def limit(self, seconds: float, failure: Callable[[], Exception]) -> Iterator[None]:
        """The clock of an enclosing limit stands still meanwhile."""
        start = time.monotonic()
        with self._lock:
            outer, self._armed = self._armed, (start + seconds, failure)
        try:
            yield
        finally:
            with self._lock:
                self._armed = outer and (outer[0] + time.monotonic() - start, outer[1])

    def extend(self, seconds: float) -> None:
        with self._lock:
            self._armed = self._armed and (self._armed[0] + seconds, self._armed[1])

    def _watch(self) -> None:
        while True:
            time.sleep(POLL_S)
            with self._lock:
                if self._armed and time.monotonic() > self._armed[0]:
                    self._give_up(self._armed[1]())
