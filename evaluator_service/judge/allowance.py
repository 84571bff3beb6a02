"""How far from the reference a right result may be.

The allowance is a small share of the signal, the part of a result that changes with the input. A constant
part earns none, or it could hide any error. Rounding sets a floor, and so does the reference's own error.
"""

import functools
import math
from dataclasses import dataclass, replace

import torch

from evaluator_service.judge import compare, variants
from evaluator_service.judge.compare import Tolerance, is_inexact
from evaluator_service.judge.indices import Ranking, orderings_of
from evaluator_service.judge.reference import Reference
from evaluator_service.judge.signal import SAMPLE_ELEMENTS, Signal
from evaluator_service.plan import gradients, traits
from evaluator_service.replay.draws import Draw

# Room for approximate functions, and more where honest kernels sum in TF32 or by a million atomics.
SIGNAL_SHARE = 2e-3
SIGNAL_SHARE_AFTER_LONG_SUMS = 5e-3
# Adding n float32 numbers in order errs by about the root of n roundings. Larger sums are done in parts.
ROUNDING = 2.0**-24
LEAST_ROUNDINGS = 16
MOST_SUM_ERROR = 5e-4
# Tensor cores round their running sum towards zero. That outgrows TF32's own error only in long dots.
LONG_DOT = 1 << 16
ERROR_PER_PRODUCT = 2.0**-26
# Attention scores kept in float16 put a few of many million elements this far off.
FLOAT16_ATTENTION_WORST = 0.2
# How many times the reference's own error is allowed. TF32 as `tl.dot` has it, and 16-bit floats, err so
# much that a wrong kernel could hide behind the larger factor.
OWN_ERROR_FACTOR = 8.0
COARSE_ERROR_FACTOR = 3.0
# A reference that needs more than this, relative to the whole result, can't tell right from wrong.
MAX_TOLERANCE = 0.1
# Rounding switches some units of a ReLU on or off, which moves a gradient by percents. So many do it that
# honest runs all err alike, and this many times the reference's own error is room enough.
GRADIENT_ERROR_FACTOR = 1.5
# A gradient that is nothing but rounding error, and under this share of the largest, is zero in truth.
VANISHING_SHARE = 0.02
# Such a gradient may always be this share of the largest.
NEGLIGIBLE_SHARE = 1e-3


@dataclass
class Target:
    """What one result is compared with."""

    expected: torch.Tensor
    tolerance: Tolerance
    # Where a tie or a rounding may go either way: the least and the greatest right value of each element.
    bounds: tuple[torch.Tensor, torch.Tensor] | None = None
    # For indices, in place of bounds: the values that they point at.
    ranking: Ranking | None = None
    # The most that it may be smaller as a whole, as a share. Truncated factors shrink every product.
    shrinkage: float = 0.0
    # The largest error of the honest results that it covers.
    own_error: float = 0.0

    def nearest_to(self, got: torch.Tensor) -> torch.Tensor:
        """The right answer that is closest to this one."""
        if self.ranking:
            return self.ranking.nearest_to(got, self.expected)
        if self.shrinkage:
            return self.expected * (1 - min(max(_shrinkage_of(got, self.expected), 0), self.shrinkage))
        if self.bounds is None:
            return self.expected
        values, expected = compare.plain(got), compare.plain(self.expected)
        return torch.where(values == values, values.clamp(*self.bounds), expected).to(got.dtype)

    def gap(self, got: torch.Tensor) -> compare.Difference:
        return compare.difference(got, self.nearest_to(got), self.tolerance.slack)

    def cover(self, honest: torch.Tensor, factor: float) -> None:
        """Widens the tolerance to `factor` times the error of an honest result."""
        honest = honest.to(self.expected.dtype)
        nearest = self.nearest_to(honest)
        error = compare.difference(honest, nearest).error
        self.own_error = max(self.own_error, error)
        self.tolerance = self.tolerance.covering(honest, nearest, error, factor)

    def cover_truncated(self, truncated: torch.Tensor) -> None:
        """Its error grows with each layer, but is mostly one of scale. So only that is allowed in full."""
        if self.bounds is None and self.expected.dtype == torch.float32:
            # A kernel may truncate in some branches of the task and not in others.
            self.cover(truncated, 1 / 2)
            self.shrinkage = COARSE_ERROR_FACTOR * max(_shrinkage_of(truncated, self.expected), 0)
        self.cover(truncated, COARSE_ERROR_FACTOR)

    def include(self, *others: torch.Tensor) -> None:
        """Makes these right answers too, with all that lies between them."""
        if not self.expected.is_complex():
            low, high = self.bounds or 2 * (compare.plain(self.expected),)
            for other in others:
                values = compare.plain(other.to(self.expected.dtype))
                low, high = torch.fmin(low, values), torch.fmax(high, values)
            self.bounds = low, high


def _shrinkage_of(result: torch.Tensor, expected: torch.Tensor) -> float:
    """The share by which a result is smaller than expected, fitted to a sample of its elements."""
    step = expected.numel() // SAMPLE_ELEMENTS | 1
    got, want = (each.reshape(-1)[::step].double().nan_to_num(0, 0, 0) for each in (result, expected))
    product, square = torch.stack([got @ want, want @ want]).tolist()
    return 1 - product / square if square else 0.0


class Allowance:
    def __init__(self, reference: Reference) -> None:
        task = reference.task
        self.has_jumps = traits.has_jumps(task)
        self._reference = reference
        widest_sum = traits.widest_reduction(task)
        sums_long = traits.has_matmul(task) or widest_sum >= traits.WIDE_REDUCTION
        self._share = SIGNAL_SHARE_AFTER_LONG_SUMS if sums_long else SIGNAL_SHARE
        roundings = max(LEAST_ROUNDINGS, math.sqrt(widest_sum))
        dot = traits.longest_dot(task)
        self._floor = max(
            min(MOST_SUM_ERROR, ROUNDING * roundings), ERROR_PER_PRODUCT * dot * (dot >= LONG_DOT)
        )
        self._has_attention = traits.has_attention(task)
        self._orderings = orderings_of(task)

    def for_signal(self, expected: torch.Tensor, signal: Signal) -> Target:
        """Without the reference's own error, which takes several more runs to find."""
        # An integer or an fp8 value that is not the right one is a whole step off.
        if not is_inexact(expected) or expected.element_size() == 1:
            return Target(expected, Tolerance.of(0.0))
        floor = max(self._floor, torch.finfo(expected.dtype).eps)
        # Elements that the call leaves alone have no error, and must not dilute that of the others.
        dilution = math.sqrt(signal.written_share)
        tolerance = Tolerance.of(max(self._share * (signal.size or 0) / dilution, floor))
        # However near an update is to rounding, leaving it out must fail.
        tolerance = replace(tolerance, error=min(dilution * tolerance.error, signal.change / 2))
        if expected.dtype == torch.float16 and self._has_attention:
            tolerance = replace(tolerance, worst=max(tolerance.worst, FLOAT16_ATTENTION_WORST))
        return Target(expected, tolerance)

    def calibrated(self, draw: Draw, quick: list[torch.Tensor], signals: list[Signal]) -> list[Target]:
        """With the reference's own error. `quick` are its results with TF32 on."""
        reference, task = self._reference, self._reference.task
        plain = reference.results(draw, tf32=False) if reference.uses_tf32 else quick
        in_halves = variants.computes_in_halves(task)
        shows_own_error = any(compare.difference(*pair).error for pair in zip(quick, plain, strict=True))
        needs_exact = in_halves or self.has_jumps or not shows_own_error
        can_widen = variants.can_be_widened(task)
        exact = reference.variant(draw, variants.WideMemory) if needs_exact and can_widen else []
        # A better kernel would be far from 16-bit results, so the exact ones count.
        centres = exact if in_halves and exact and all(map(compare.is_finite, plain)) else plain
        targets = [
            self.for_signal(centre.to(result.dtype), signal)
            for centre, result, signal in zip(centres, plain, signals, strict=True)
        ]

        def cover(results: list[torch.Tensor], factor: float) -> None:
            for target, result in zip(targets, results, strict=False):
                target.cover(result, factor)

        for direction in (1, -1) if self.has_jumps and exact else ():
            nudged = reference.variant(draw, functools.partial(variants.NudgedMemory, direction=direction))
            for target, *others in zip(targets, exact, nudged, strict=False):
                target.include(*others)
        if centres is plain:
            cover(exact, OWN_ERROR_FACTOR)
        else:
            cover(plain, COARSE_ERROR_FACTOR)
        if shows_own_error:
            cover(quick, COARSE_ERROR_FACTOR if in_halves else OWN_ERROR_FACTOR)
        if reference.uses_tf32:
            truncated = reference.variant(draw, variants.TruncatingMemory, tf32=True)
            for target, result in zip(targets, truncated, strict=False):
                target.cover_truncated(result)
        for place, ranking in self._rankings(draw, can_widen).items():
            targets[place] = Target(targets[place].expected, Tolerance.of(0.0), ranking=ranking)
        self._allow_for_gradients(targets, quick)
        return targets

    def _allow_for_gradients(self, targets: list[Target], quick: list[torch.Tensor]) -> None:
        task = self._reference.task
        places = range(gradients.forward_count(task), len(task.steady.outputs))
        sizes = {p: compare.difference(targets[p].expected, targets[p].expected).scale for p in places}
        largest, has_kinks = max(sizes.values(), default=0), bool(places) and gradients.has_kinks(task)
        for place, size in sizes.items():
            target = targets[place]
            is_noise = target.expected.numel() and (target.own_error > 0.5 or not size)
            if is_noise and (noise := quick[place].abs().max().item()) <= VANISHING_SHARE * largest:
                # As for the bias before a batch norm. Each run has its own noise, so only its size counts.
                zeros = torch.zeros_like(target.expected)
                bound = zeros + max(OWN_ERROR_FACTOR * noise, NEGLIGIBLE_SHARE * largest)
                targets[place] = Target(zeros, Tolerance.of(0.0), bounds=(-bound, bound))
            elif has_kinks:
                error = target.tolerance.error
                error = min(error, max(MAX_TOLERANCE, GRADIENT_ERROR_FACTOR * target.own_error))
                # One value on the other side of a kink changes its elements wholly.
                target.tolerance = replace(target.tolerance, error=error, worst=math.inf)

    def _rankings(self, draw: Draw, can_widen: bool) -> dict[int, Ranking]:
        """By the place of each output that is indices."""
        reference, sources = self._reference, [ordering.source for ordering in self._orderings.values()]
        ways = [*[variants.WideMemory] * can_widen, variants.PlainMemory] if sources else []
        runs = [reference.variant(draw, way, instead=sources) for way in ways]
        if sources and reference.uses_tf32:
            runs.append(reference.variant(draw, variants.TruncatingMemory, tf32=True, instead=sources))
        each_in_all_runs = zip(*filter(None, runs), strict=True)
        pairs = zip(self._orderings.items(), each_in_all_runs, strict=False)
        return {place: Ranking(ordering, values) for (place, ordering), values in pairs}
