"""Seeds for an evaluation, and the order of its timed runs."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple, Protocol

from evaluator_service.runner.timing.gauge import FAST_RATIO
from kernel_env.v1.verdict_pb2 import INPUT_KIND_TASK, InputKind

# Wall-clock time for runs beyond the checked ones.
REPEAT_BUDGET_S = 0.03
MAX_REPEATS = 7
# A kind that is slower than the others by more than this is run again, in case it was disturbed.
OUTLIER_RATIO = 1.01
# Past this, a rerun costs more than the precision is worth.
SLOW_MS = 100.0
# How far unchecked runs can bring a time below that of the checked ones.
UNCHECKED_RATIO = 0.95
UNCHECKED_MS = 0.003

type Kind = InputKind.ValueType


@dataclass(frozen=True)
class Draw:
    kind: Kind
    seed: int


class Draws:
    """Every seed of one evaluation follows from its own, so that it can be run again."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.random = random.Random(seed)
        self.weights_seed = self.random.getrandbits(62)

    def of_trial(self, index: int, kind: Kind) -> Draw:
        return Draw(kind, random.Random(f"{self._seed}/{index}").getrandbits(62))

    def extra(self, kind: Kind = INPUT_KIND_TASK) -> Draw:
        return Draw(kind, self.random.getrandbits(62))


class Clock(Protocol):
    def clock_ratio(self) -> float: ...

    def wait_for_rated_clock(self) -> bool: ...


class _Sample(NamedTuple):
    ms: float
    clock_ratio: float
    kind: Kind


def _repeats(one_run_s: float, budget_s: float) -> int:
    return min(MAX_REPEATS, 1 + int(budget_s / one_run_s))


def slowest_kind_ms(
    kinds: Sequence[Kind], draws: Draws, run: Callable[[Draw, bool], tuple[float, float]], clock: Clock
) -> float:
    """Times each kind of input, and gives the slowest.

    `run(draw, checked)` gives device milliseconds, and the wall-clock seconds without any check. One run of
    each kind is checked, at a random place among them, so a kernel can't know when it may skip its work.
    """

    def unchecked(kind: Kind, count: int) -> list[_Sample]:
        return [_Sample(run(draws.extra(kind), False)[0], clock.clock_ratio(), kind) for _ in range(count)]

    typical: list[_Sample] = []
    checked_ms: list[float] = []
    repeats = 1
    for index, kind in enumerate(kinds):
        samples = unchecked(kind, draws.random.randrange(repeats))
        device_ms, wall_s = run(draws.of_trial(index, kind), True)
        checked_ms.append(device_ms)
        samples.append(_Sample(device_ms, clock.clock_ratio(), kind))
        repeats = max(repeats, _repeats(wall_s, REPEAT_BUDGET_S / len(kinds)))
        typical.append(median_low(samples + unchecked(kind, repeats - len(samples))))

    usual_ms = median_low(typical).ms
    for index, sample in enumerate(typical):
        if usual_ms < SLOW_MS and sample.ms > OUTLIER_RATIO * usual_ms:
            typical[index] = min(sample, median_low(unchecked(sample.kind, repeats)))
    slowest_ms, clock_ratio, kind = max(typical)
    if usual_ms < SLOW_MS and clock_ratio > FAST_RATIO and clock.wait_for_rated_clock():
        # Only a run shows how much of the clock a kernel needs. More than all of it is a disturbance.
        rated_ms = median_low(unchecked(kind, repeats)).ms
        slowest_ms = max(slowest_ms, min(rated_ms, clock_ratio * slowest_ms))
    return max(slowest_ms, UNCHECKED_RATIO * median_low(checked_ms) - UNCHECKED_MS)


def typical_ms(run: Callable[[], float], least: int = 3, budget_s: float = REPEAT_BUDGET_S) -> float:
    """The median of a few runs, after one to warm up."""
    run()
    start = time.perf_counter()
    samples = [run()]
    count = max(least, _repeats(time.perf_counter() - start, budget_s))
    return median_low(samples + [run() for _ in range(count - 1)])
