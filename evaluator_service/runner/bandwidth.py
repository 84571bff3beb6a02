"""Waits until the GPU's memory is at full speed.

For a while after any process frees much GPU memory, kernels get about a tenth less bandwidth, as if the
driver were wiping it. No other process is computing then, so only measuring shows it.
"""

import time
from collections.abc import Callable

SLOW_RATIO = 1.05
# Over the time that the largest GPU's memory takes. A slowdown that lasts longer is the new normal.
MAX_WAIT_S = 0.6
# Freeing memory takes longer than this, so a reading stays good for as long.
FRESH_S = 0.005
CALIBRATION_READINGS = 4


class BandwidthGauge:
    """`read_ms` times one fixed pass over memory."""

    def __init__(self, read_ms: Callable[[], float]) -> None:
        self._read_ms = read_ms
        self._best_ms = float("inf")
        self._good_until = 0.0
        self.calibrate()

    def calibrate(self) -> None:
        self._best_ms = min(self._best_ms, *(self._read_ms() for _ in range(CALIBRATION_READINGS)))

    def settle(self) -> float:
        """The seconds that it had to wait."""
        if time.monotonic() < self._good_until:
            return 0.0
        reading = least = self._read_ms()
        start = time.monotonic()
        while reading > SLOW_RATIO * self._best_ms:
            if time.monotonic() - start > MAX_WAIT_S:
                self._best_ms = least
                break
            time.sleep(FRESH_S)
            reading = self._read_ms()
            least = min(least, reading)
        self._best_ms = min(self._best_ms, least)
        self._good_until = time.monotonic() + FRESH_S
        return time.monotonic() - start
