"""Device time with a cold L2, and without the host's time."""

import itertools
import time
import weakref
from collections.abc import Callable

import torch

from evaluator_service.replay.routine import Tick
from evaluator_service.runner.timing.gauge import Reading, SpeedGauge

# The driver queues about a thousand launches and then blocks the host, so long calls go in laps.
STEPS_PER_LAP = 128
CYCLES_PER_S = 2e9
BASE_LEAD_S = 2e-4
GUESSED_STEP_S = 8e-5
MAX_LEAD_S = 0.03
GAUGE_BYTES = 256 << 20
GAUGE_CYCLES = 200_000
EMPTY_KERNEL_MS = 0.003


class Stopwatch:
    """The device spins while the host queues a lap, so that the lap runs without gaps."""

    def __init__(self, device: torch.device) -> None:
        properties = torch.cuda.get_device_properties(device)
        cache_bytes = properties.L2_cache_size
        self._block = torch.empty(max(2 * cache_bytes, GAUGE_BYTES) // 4, dtype=torch.int32, device=device)
        self._flush = self._block[: max(2 * cache_bytes, 1 << 20) // 8 * 2].view(torch.int64)
        self.gauge = SpeedGauge(self._read_speed, GAUGE_CYCLES / properties.clock_rate + EMPTY_KERNEL_MS)
        self._queueing_s: weakref.WeakKeyDictionary[object, list[float]] = weakref.WeakKeyDictionary()

    def time(self, owner: object, steps: int, run: Callable[[Tick], None]) -> float:
        """Runs of one `owner` learn from each other how far ahead the host must be."""
        return sum(self._laps(owner, steps, run, every_step=False))

    def time_each_step(self, owner: object, steps: int, run: Callable[[Tick], None]) -> list[float]:
        return self._laps(owner, steps, run, every_step=True)

    def _read_speed(self) -> Reading:
        """The first pass puts L2 in a known state, and with the spin hides the host's time."""
        start, middle, end = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        torch.cuda._sleep(int(BASE_LEAD_S / 2 * CYCLES_PER_S))
        self._block.neg_()
        start.record()
        self._block.neg_()
        middle.record()
        torch.cuda._sleep(GAUGE_CYCLES)
        end.record()
        end.synchronize()
        return Reading(start.elapsed_time(middle), middle.elapsed_time(end))

    def _laps(self, owner: object, steps: int, run: Callable[[Tick], None], every_step: bool) -> list[float]:
        queueing_s = self._queueing_s.setdefault(owner, [])
        # A first run loads libraries, so its host time says nothing about the next.
        guess_s = GUESSED_STEP_S * min(steps, STEPS_PER_LAP)
        lead_s = min(MAX_LEAD_S, BASE_LEAD_S + (2 * queueing_s[-1] if len(queueing_s) > 1 else guess_s))
        laps: list[list[torch.cuda.Event]] = []
        starts: list[float] = []

        def mark() -> None:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            laps[-1].append(event)

        def tick(done: int) -> None:
            new_lap = done % STEPS_PER_LAP == 0 and (done < steps or not laps)
            if laps and (every_step or new_lap or done == steps):
                mark()
            if new_lap:
                starts.append(time.perf_counter())
                torch.cuda._sleep(int(lead_s * CYCLES_PER_S))
                if not laps:
                    self._flush.zero_()
                laps.append([])
                mark()

        run(tick)
        # Only the first lap is sure not to have waited for room in the queue.
        queueing_s.append([*starts, time.perf_counter()][1] - starts[0])
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for lap in laps for start, end in itertools.pairwise(lap)]
