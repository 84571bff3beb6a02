"""Which runs are timed, and which of their times counts."""

import time
from collections.abc import Callable
from statistics import median_low
from typing import NamedTuple, Protocol

from evaluator_service.replay.draws import Draw, Draws
from evaluator_service.runner.timing.gauge import FAST_RATIO

# Wall-clock time for runs beyond the checked ones: in all, and for one of five trials.
REPEAT_BUDGET_S = 0.03
TRIAL_BUDGET_S = REPEAT_BUDGET_S / 5
MAX_REPEATS = 7
# A trial that is slower than the others by more than this is run again, in case it was disturbed.
OUTLIER_RATIO = 1.01
# Past this, a rerun costs more than the precision is worth.
SLOW_MS = 100.0
# How far unchecked runs can bring a time below that of the checked ones.
UNCHECKED_RATIO = 0.95
UNCHECKED_MS = 0.003


class Clock(Protocol):
    """The GPU's clock, which at times runs above its rating."""

    def clock_ratio(self) -> float: ...

    def wait_for_rated_clock(self) -> bool: ...


class _Sample(NamedTuple):
    ms: float
    clock_ratio: float


class Sampler:
    """Times each trial's kind of input, and gives the slowest.

    The caller makes each trial's checked run, between `before` and `after`. That puts it at a random place
    among unchecked runs, so a kernel can't know when it may skip its work.
    """

    def __init__(self, run_ms: Callable[[Draw], float], draws: Draws, clock: Clock) -> None:
        self._run_ms = run_ms
        self._draws = draws
        self._clock = clock
        self._repeats = 1
        self._early: list[_Sample] = []
        self._typical: dict[Draw, _Sample] = {}
        self._checked_ms: list[float] = []

    def before(self, draw: Draw) -> None:
        self._early = self._unchecked(draw, self._draws.random.randrange(self._repeats))

    def note(self, device_ms: float, wall_s: float) -> None:
        """Takes the checked run's times. Call it at once, while the clock's reading is that run's."""
        self._checked_ms.append(device_ms)
        self._early.append(_Sample(device_ms, self._clock.clock_ratio()))
        self._repeats = max(self._repeats, _repeats(wall_s, TRIAL_BUDGET_S))

    def after(self, draw: Draw) -> None:
        self._typical[draw] = median_low(
            self._early + self._unchecked(draw, self._repeats - len(self._early))
        )

    def slowest_ms(self) -> float:
        typical = self._typical
        usual_ms = median_low(typical.values()).ms
        # The last trial's weights are still in place, so going backwards builds the module least often.
        for draw, sample in reversed(typical.items()):
            if usual_ms < SLOW_MS and sample.ms > OUTLIER_RATIO * usual_ms:
                typical[draw] = min(sample, median_low(self._unchecked(draw, self._repeats)))
        slowest = max(typical, key=typical.__getitem__)
        slowest_ms, clock_ratio = typical[slowest]
        if usual_ms < SLOW_MS and clock_ratio > FAST_RATIO and self._clock.wait_for_rated_clock():
            rated_ms = median_low(self._unchecked(slowest, self._repeats)).ms
            # A kernel can't slow down by more than the clock did, so cap the new time there.
            slowest_ms = max(slowest_ms, min(rated_ms, clock_ratio * slowest_ms))
        return max(slowest_ms, UNCHECKED_RATIO * median_low(self._checked_ms) - UNCHECKED_MS)

    def _unchecked(self, draw: Draw, count: int) -> list[_Sample]:
        return [
            _Sample(self._run_ms(self._draws.like(draw)), self._clock.clock_ratio()) for _ in range(count)
        ]


def typical_ms(run: Callable[[], float], least: int = 3, budget_s: float = REPEAT_BUDGET_S) -> float:
    """The median of a few runs, after one to warm up."""
    run()
    start = time.perf_counter()
    samples = [run()]
    count = max(least, _repeats(time.perf_counter() - start, budget_s))
    return median_low(samples + [run() for _ in range(count - 1)])


def _repeats(one_run_s: float, budget_s: float) -> int:
    return min(MAX_REPEATS, 1 + int(budget_s / one_run_s))
