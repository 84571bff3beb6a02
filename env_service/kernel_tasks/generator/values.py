"""A stand-in for a tensor's contents, on which an operator is tried before it joins a task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist

Sample = Sequence[float]

SIZE = 64
NORMAL: Sample = [NormalDist().inv_cdf((index + 0.5) / SIZE) for index in range(SIZE)]
# Each is ten times or more the error that the judge tolerates with a matmul.
_MIN_EFFECT = 0.05
_MIN_MOVEMENT = 0.02
_MIN_RELATIVE_SPREAD = 0.2


def mean(sample: Sample) -> float:
    return sum(sample) / len(sample)


def rms(sample: Sample) -> float:
    return math.hypot(*sample) / math.sqrt(len(sample))


def spread(sample: Sample) -> float:
    return math.sqrt(max(0.0, rms(sample) ** 2 - mean(sample) ** 2))


def shuffled(sample: Sample, rng: Random) -> Sample:
    return sorted(sample, key=lambda _: rng.random())


@dataclass(frozen=True)
class Values:
    sample: Sample = tuple(NORMAL)
    # For each operator since the last matmul, the sample as it would be without that operator.
    without_each: tuple[Sample, ...] = ()
    # The part of the sample's spread that the inputs cause, and not the weights.
    signal: float = 1.0

    def through(self, model: Callable[[Sample], Sample], *, elementwise: bool = False) -> "Values":
        """An elementwise operator keeps the shape, so a kernel could leave it out."""
        without_each = (*map(model, self.without_each), *([self.sample] if elementwise else []))
        return Values(model(self.sample), without_each, self.signal)

    def mixed(self, gain: float, bias: float, rng: Random) -> "Values":
        """After a matmul, each value is a sum of many, and so normal."""
        scale = math.hypot(gain * rms(self.sample), bias)
        signal = self.signal * gain * spread(self.sample) / scale
        return Values([scale * value for value in shuffled(NORMAL, rng)], (), signal)

    @property
    def tells_kernels_apart(self) -> bool:
        """The result moves with the input, and a kernel that skips any one operator gets another."""
        size = rms(self.sample)
        least_distance = _MIN_EFFECT * size * math.sqrt(len(self.sample))
        return self.signal * spread(self.sample) > _MIN_MOVEMENT * size and all(
            math.dist(self.sample, other) > least_distance for other in self.without_each
        )

    @property
    def lively(self) -> bool:
        """Neither saturated, vanishing nor growing, so that more operators may follow."""
        size = rms(self.sample)
        return 0.03 < size < 4 and self.signal * spread(self.sample) > _MIN_RELATIVE_SPREAD * size
