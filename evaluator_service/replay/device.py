"""What a replay asks of the hardware. This class is the CPU, and `GpuDevice` extends it."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from evaluator_service.replay.routine import Tick
from evaluator_service.replay.watchdog import Watchdog

type ModelBuilder = Callable[[bytes, torch.device], torch.nn.Module]


class Device:
    """The CPU, where nothing is timed."""

    has_tf32 = False

    def __init__(self, watchdog: Watchdog | None = None) -> None:
        self.torch = torch.device("cpu")
        self._generator = torch.default_generator
        self._watchdog = watchdog
        self._has_exact_matmuls = False
        # Builds a task's own module from its `Plan.setup`. Only a process in the sandbox sets it.
        self.build_model: ModelBuilder | None = None

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def allow_tf32(self, allowed: bool) -> None:
        """Whether torch's matmuls and convolutions may round their factors, on hardware that can."""

    @contextlib.contextmanager
    def with_exact_matmuls(self) -> Iterator[None]:
        """Inside, `allow_tf32` reaches only cuDNN, which is how PyTorch comes."""
        self._has_exact_matmuls = True
        try:
            yield
        finally:
            self._has_exact_matmuls = False

    def synchronize(self) -> None:
        """Waits for the work that was queued."""

    def time(self, owner: object, steps: int, run: Callable[[Tick], None]) -> float:
        """The device milliseconds of a routine with that many steps."""
        return sum(self.time_each_step(owner, steps, run))

    def time_each_step(self, owner: object, steps: int, run: Callable[[Tick], None]) -> list[float]:
        run(lambda done: None)
        return [0.0] * steps

    @contextlib.contextmanager
    def deadline(self, seconds: float, failure: Callable[[], Exception]) -> Iterator[None]:
        """Ends the process with that failure if the block, and its work on the device, take longer."""
        with self._watchdog.limit(seconds, failure) if self._watchdog else contextlib.nullcontext():
            yield
            self.synchronize()

    def free_bytes(self) -> int:
        """What this process could still allocate."""
        return 1 << 32

    def is_crowded(self) -> bool:
        """Whether other programs hold much of the device's memory."""
        return False
