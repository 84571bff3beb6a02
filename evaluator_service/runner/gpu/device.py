"""One GPU, as a replay and its timer see it."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import override

import torch

from evaluator_service.replay.device import Device
from evaluator_service.replay.routine import Tick
from evaluator_service.replay.watchdog import Watchdog
from evaluator_service.runner.timing.pausing import StartingSpares
from evaluator_service.runner.timing.stopwatch import Stopwatch

DRIVER_MEMORY_SHARE = 1 / 50


class GpuDevice(Device):
    has_tf32 = True

    def __init__(self, index: int, watchdog: Watchdog | None = None) -> None:
        super().__init__(watchdog)
        torch.cuda.set_device(index)
        self.torch = torch.device("cuda", index)
        self.stopwatch = Stopwatch(self.torch)
        # Each job says which they are.
        self.spares = StartingSpares()
        self._generator = torch.cuda.default_generators[index]

    @override
    def allow_tf32(self, allowed: bool) -> None:
        torch.backends.cuda.matmul.allow_tf32 = allowed and not self._has_exact_matmuls
        torch.backends.cudnn.allow_tf32 = allowed

    @override
    def synchronize(self) -> None:
        torch.cuda.synchronize()

    @override
    def time(self, owner: object, steps: int, run: Callable[[Tick], None]) -> float:
        with self._at_full_speed():
            return self.stopwatch.time(owner, steps, run)

    @override
    def time_each_step(self, owner: object, steps: int, run: Callable[[Tick], None]) -> list[float]:
        with self._at_full_speed():
            return self.stopwatch.time_each_step(owner, steps, run)

    @override
    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    @override
    def is_crowded(self) -> bool:
        free, total = torch.cuda.mem_get_info()
        # Spare runners hold a few gigabytes.
        return total - free - torch.cuda.memory_reserved() > max(total // 8, 6 << 30)

    def clock_ratio(self) -> float:
        """The clock over its rating, just before the last timed run."""
        return self.stopwatch.gauge.clock_ratio

    def wait_for_rated_clock(self) -> bool:
        with self.spares.paused():
            return self.stopwatch.gauge.wait_for_rated_clock()

    def keep_room_for_the_driver(self) -> None:
        """Else torch's cache fills the GPU, and then a library or a spare runner can't load."""
        free, total = torch.cuda.mem_get_info()
        share = (free + torch.cuda.memory_reserved()) / total
        torch.cuda.set_per_process_memory_fraction(max(0.0, share - DRIVER_MEMORY_SHARE))

    @contextlib.contextmanager
    def _at_full_speed(self) -> Iterator[None]:
        start = time.monotonic()
        with self.spares.paused():
            self.stopwatch.gauge.settle()
            if self._watchdog:
                # The wait was not the doing of whatever is about to run.
                self._watchdog.extend(time.monotonic() - start)
            yield
