"""Measures a result's signal: the part that changes with the input, relative to the whole."""

import math
from dataclasses import dataclass, replace

import torch

from evaluator_service.judge import compare

# Rounding alone moves a constant float32 result by about this much.
NO_SIGNAL = 2.0**-21
SAMPLE_ELEMENTS = 1 << 18
LEAST_ROWS = 9


@dataclass(frozen=True)
class Signal:
    # None where only a second run would tell.
    size: float | None = None
    # For an effect: how much the call changes it, relative to the whole, and the share of its elements.
    change: float = math.inf
    written_share: float = 1.0

    @property
    def is_present(self) -> bool:
        return (self.size or 0) > NO_SIGNAL

    def of_size(self, size: float | None) -> "Signal":
        """Of an effect only the change counts, since a small update is as much the task as a large one."""
        size = min(math.inf if size is None else size, self.change)
        return replace(self, size=size if size < math.inf else None)


def between(result: torch.Tensor, twin: torch.Tensor) -> float:
    """From the results of two draws. Each is as far from their common part as the other."""
    error = compare.difference(twin, result).error
    # Where one has a NaN or a zero that the other lacks, they differ beyond measure.
    return min(error / math.sqrt(2), 1.0)


def of_effect(after: torch.Tensor, before: torch.Tensor) -> Signal:
    written = int(torch.count_nonzero(compare.plain(after) != compare.plain(before)))
    if not written:
        return Signal()
    return Signal(
        change=min(compare.difference(before, after).error, 1.0), written_share=written / after.numel()
    )


def from_rows(result: torch.Tensor) -> float:
    """An estimate that needs no second run, for a result whose rows are those of a batch.

    It takes the median over neighbouring rows, so that a few special ones don't count.
    """
    if result.is_complex() or not result.numel():
        return 0.0
    rows = result[: max(LEAST_ROWS, SAMPLE_ELEMENTS // result[0].numel())]
    while rows.numel() > SAMPLE_ELEMENTS:
        widest = max(range(1, rows.dim()), key=rows.size)
        rows = rows[(*[slice(None)] * widest, slice(None, None, 3))]
    rows = rows.double().reshape(len(rows), -1).nan_to_num(0, 0, 0)
    gaps, sizes = rows.diff(dim=0).square().mean(1), rows.square().mean(1)
    gap, size = torch.stack([gaps.median(), sizes.mean()]).tolist()
    return min(math.sqrt(gap / size / 2), 1.0) if 0 < size < math.inf else 0.0
