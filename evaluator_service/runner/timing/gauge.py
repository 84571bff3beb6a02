"""Waits until the GPU is at full speed. No other process need be computing, so only measuring shows it.

For a while after any process frees much GPU memory, kernels get about a tenth less bandwidth, as if the
driver were wiping it. After heavy work, the power cap keeps the clock down by up to a half, or the clock
overshoots its rating for some tenths of a second.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

SLOW_RATIO = 1.05
FAST_RATIO = 1.025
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
    def __init__(self, read: Callable[[], Reading], rated_cycles_ms: float) -> None:
        # The clock over its rating, at the last reading.
        self.clock_ratio = 1.0
        self._read_raw = read
        self._rated_cycles_ms = rated_cycles_ms
        self._patient_from = 0.0
        self._impatient_s = MAX_WAIT_S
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

    def wait_for_rated_clock(self) -> bool:
        """Each wait in vain puts off the next for longer, since some GPUs are always above their rating."""
        start = time.monotonic()
        if start < self._patient_from:
            return False
        # A disturbance makes one reading look slow.
        while any(self._is_fast_now() for _ in range(2)):
            if time.monotonic() - start > MAX_WAIT_S:
                self._patient_from = time.monotonic() + self._impatient_s
                self._impatient_s *= 2
                return False
            time.sleep(FRESH_S)
        self._impatient_s = MAX_WAIT_S
        return True

    def _is_fast_now(self) -> bool:
        self._read()
        return self.clock_ratio > FAST_RATIO

    def _read(self) -> Reading:
        """A clock above its rating sets no standard for later readings."""
        memory_ms, cycles_ms = self._read_raw()
        self.clock_ratio = self._rated_cycles_ms / cycles_ms
        return Reading(memory_ms, max(cycles_ms, self._rated_cycles_ms))
