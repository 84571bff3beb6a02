"""Waits until the GPU is at full speed. No other process need be computing, so only measuring shows it.

For a while after any process frees much GPU memory, kernels get about a tenth less bandwidth, as if the
driver were wiping it. After heavy work, the power cap keeps the clock down by up to a half.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

SLOW_RATIO = 1.05
# Over the time that the largest GPU's memory takes. A slowdown that lasts longer is the new normal.
MAX_WAIT_S = 0.6
# The speed takes longer than this to change, so a reading stays good for as long.
FRESH_S = 0.005
CALIBRATION_READINGS = 4


class Reading(NamedTuple):
    """The times of a fixed pass over memory, and of a fixed number of cycles."""

    memory_ms: float
    cycles_ms: float


def _least(*readings: Reading) -> Reading:
    return Reading(*map(min, zip(*readings, strict=True)))


class SpeedGauge:
    def __init__(self, read: Callable[[], Reading]) -> None:
        self._read = read
        self._best = Reading(float("inf"), float("inf"))
        self._good_until = 0.0
        self.calibrate()

    def calibrate(self) -> None:
        self._best = _least(self._best, *(self._read() for _ in range(CALIBRATION_READINGS)))

    def settle(self) -> None:
        if time.monotonic() < self._good_until:
            return
        reading = least = self._read()
        start = time.monotonic()
        while any(ms > SLOW_RATIO * best_ms for ms, best_ms in zip(reading, self._best, strict=True)):
            if time.monotonic() - start > MAX_WAIT_S:
                self._best = least
                break
            time.sleep(FRESH_S)
            reading = self._read()
            least = _least(least, reading)
        self._best = _least(self._best, least)
        self._good_until = time.monotonic() + FRESH_S
