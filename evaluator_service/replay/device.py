"""The GPU or CPU that a runner computes on."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from evaluator_service.replay.routine import Tick
from evaluator_service.runner.gpu.watchdog import Watchdog
from evaluator_service.runner.timing.pausing import paused
from evaluator_service.runner.timing.stopwatch import Stopwatch
from kernel_env.v1.evaluator_pb2 import Gpu

DRIVER_MEMORY_SHARE = 1 / 50


class Device:
    def __init__(self, gpu_index: int | None, watchdog: Watchdog | None = None) -> None:
        self.is_gpu = gpu_index is not None
        # Process ids, which each job brings.
        self.starting_spares: Sequence[int] = ()
        self.spares_can_wait = False
        self._watchdog = watchdog
        if gpu_index is None:
            self.torch = torch.device("cpu")
            self.stopwatch = None
            self._generator = torch.default_generator
        else:
            torch.cuda.set_device(gpu_index)
            self.torch = torch.device("cuda", gpu_index)
            self.stopwatch = Stopwatch(self.torch)
            self._generator = torch.cuda.default_generators[gpu_index]

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def allow_tf32(self, allowed: bool) -> None:
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed

    def synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def time(self, owner: object, steps: int, run: Callable[[Tick], None]) -> float:
        """Device milliseconds; 0 on the CPU, where nothing is timed."""
        if self.stopwatch is None:
            run(lambda done: None)
            return 0.0
        with self._at_full_speed(self.stopwatch):
            return self.stopwatch.time(owner, steps, run)

    def time_each_step(self, owner: object, steps: int, run: Callable[[Tick], None]) -> list[float]:
        assert self.stopwatch is not None
        with self._at_full_speed(self.stopwatch):
            return self.stopwatch.time_each_step(owner, steps, run)

    def clock_ratio(self) -> float:
        """The clock over its rating, just before the last timed run."""
        return self.stopwatch.gauge.clock_ratio if self.stopwatch else 1.0

    def wait_for_rated_clock(self) -> bool:
        assert self.stopwatch is not None
        with self.alone():
            return self.stopwatch.gauge.wait_for_rated_clock()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Pauses the spares that are starting, unless an enclosing block has."""
        spares, self.starting_spares = self.starting_spares, ()
        try:
            with paused(spares):
                yield
        finally:
            self.starting_spares = spares

    def series_of_runs(self) -> contextlib.AbstractContextManager[None]:
        """A pause takes as long as a typical run, so a series shares one, unless a spare is needed soon."""
        return self.alone() if self.spares_can_wait else contextlib.nullcontext()

    @contextlib.contextmanager
    def _at_full_speed(self, stopwatch: Stopwatch) -> Iterator[None]:
        start = time.monotonic()
        with self.alone():
            stopwatch.gauge.settle()
            if self._watchdog:
                self._watchdog.extend(time.monotonic() - start)
            yield

    @contextlib.contextmanager
    def deadline(self, seconds: float, failure: Callable[[], Exception]) -> Iterator[None]:
        """Ends the process with that failure if the block, and its work on the device, take longer."""
        with self._watchdog.limit(seconds, failure) if self._watchdog else contextlib.nullcontext():
            yield
            self.synchronize()

    def keep_room_for_the_driver(self) -> None:
        """Else torch's cache fills the GPU, and then a library or a spare runner can't load."""
        if self.is_gpu:
            free, total = torch.cuda.mem_get_info()
            share = (free + torch.cuda.memory_reserved()) / total
            torch.cuda.set_per_process_memory_fraction(max(0.0, share - DRIVER_MEMORY_SHARE))

    def free_bytes(self) -> int:
        """What this process could still allocate."""
        if not self.is_gpu:
            return 1 << 32
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def is_crowded(self) -> bool:
        """Whether other processes hold more memory than spare runners do."""
        if not self.is_gpu:
            return False
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved() > max(total // 8, 6 << 30)


def peak_bandwidth(device: torch.device | int) -> float:
    """Bytes a second: two transfers a clock, whose rate is in kHz, over a bus whose width is in bits."""
    properties = torch.cuda.get_device_properties(device)
    return 2 * properties.memory_clock_rate * 1000 * properties.memory_bus_width / 8


def survey() -> list[Gpu]:
    return [
        Gpu(
            id=f"GPU-{properties.uuid}",
            name=properties.name,
            compute_capability=10 * properties.major + properties.minor,
            memory_bytes=properties.total_memory,
            multiprocessors=properties.multi_processor_count,
            shared_memory_bytes=properties.shared_memory_per_block_optin,  # type: ignore[attr-defined]
            bandwidth_bytes_per_s=peak_bandwidth(index),
        )
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        for properties in [torch.cuda.get_device_properties(index)]
    ]
