"""Measures how far one tensor is from another."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from evaluator_service.judge import kernels
from evaluator_service.replay import tensors

# How many times the L2 tolerance one element may be off, against its own size plus the output's.
ELEMENT_FACTOR = 10.0


@dataclass(frozen=True)
class Difference:
    """How far a result is from the expected one."""

    # Relative L2 error. For integers, the root of the share that differs.
    error: float
    # The largest error of one element beyond its slack, over the output's root mean square.
    worst: float
    scale: float
    expected_is_finite: bool


@dataclass(frozen=True)
class Tolerance:
    """The most that each measure of a `Difference` may be."""

    error: float
    worst: float
    # An element's own size times this is taken off its error.
    slack: float

    @classmethod
    def of(cls, error: float) -> "Tolerance":
        return cls(error, ELEMENT_FACTOR * error, ELEMENT_FACTOR * error)

    def covering(self, honest: torch.Tensor, want: torch.Tensor, error: float, factor: float) -> "Tolerance":
        """Widened to admit `factor` times the error of an honest result, whose L2 error is `error`."""
        wider = Tolerance.of(max(self.error, factor * error))
        slack = max(self.slack, wider.slack)
        worst = factor * difference(honest, want, min(slack, 1.0)).worst
        return Tolerance(wider.error, max(self.worst, wider.worst, worst), slack)

    def admits(self, difference: Difference, margin: float = 1.0) -> bool:
        return difference.error <= margin * self.error and difference.worst <= margin * self.worst


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, in a type that torch can order."""
    if tensor.dtype in (torch.bool, torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return tensor.half() if tensor.is_floating_point() and tensor.element_size() == 1 else tensor


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    flat = (plain(tensor) if tensor.is_floating_point() else tensor).contiguous().view(-1)
    return flat.view(torch.uint8) if flat.dtype == torch.bool else flat


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_finite(tensor: torch.Tensor) -> bool:
    return difference(tensor, tensor).expected_is_finite


def difference(got: torch.Tensor, want: torch.Tensor, slack: float = 0.0) -> Difference:
    """The two have one shape."""
    if want.numel() == 0:
        return Difference(0.0, 0.0, 0.0, expected_is_finite=True)
    got, want = _flat(got), _flat(want)
    sums = torch.empty(4, -(-got.numel() // kernels.block_size(got)), dtype=torch.float64, device=got.device)
    kernels.launch_over(kernels.compare_blocks, got, want, sums, slack)
    squared_error, squared_size, not_finite, excess = torch.cat([sums[:3].sum(1), sums[3:].amax(1)]).tolist()
    scale = math.sqrt(squared_size / want.numel()) if is_inexact(want) else 1.0

    def relative(amount: float) -> float:
        return amount / scale if scale else math.inf if amount > 0 else 0.0

    return Difference(
        relative(math.sqrt(squared_error / want.numel())), relative(excess), scale, not not_finite
    )


def locate(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance, scale: float) -> str:
    """Says how many elements are wrong and where they lie, and nothing about the expected values."""
    flat = _flat(got)
    marks = torch.empty(flat.shape, dtype=torch.uint8, device=got.device)
    # Where single elements have no bound, the far ones still show where the mistake is.
    worst = tolerance.worst if math.isfinite(tolerance.worst) else ELEMENT_FACTOR * tolerance.error
    kernels.launch_over(kernels.mark_wrong, flat, _flat(want), marks, tolerance.slack, worst * scale)
    marks = marks.view(-1, 2).amax(1) if got.is_complex() else marks
    # In pieces, since counting widens each mark to eight bytes.
    counts = [torch.stack([piece.count_nonzero(), (piece == 2).sum()]) for piece in marks.split(1 << 27)]
    wrong, not_finite = torch.stack(counts).sum(0).tolist()
    if not wrong:
        return "No element is far off alone: small errors are spread over the output."
    sentences = [f"{wrong:,} of {got.numel():,} elements are wrong{_where(marks.view(got.shape), wrong)}."]
    if not_finite:
        sentences.append(
            f"{not_finite:,} of them are NaN or infinite; memory that nothing wrote reads as NaN."
        )
    return " ".join(sentences)


def _where(marks: torch.Tensor, wrong: int) -> str:
    if marks.numel() == 1:
        return ""
    clusters = []
    for axis, size in enumerate(marks.shape):
        if size > 1 << 24:
            continue
        others = [other for other in range(marks.dim()) if other != axis]
        hit = (marks.amax(others) if others else marks).nonzero()
        if len(hit) == size:
            continue
        first, last = int(hit[0]), int(hit[-1])
        if first == last:
            clusters.append(f"only at index {first} of dimension {axis} (size {size})")
        elif len(hit) == last - first + 1:
            part = "the tail, " if last == size - 1 and first > size // 2 else ""
            clusters.append(f"only in {part}indices {first} to {last} of dimension {axis} (size {size})")
    if clusters:
        return ", " + " and ".join(clusters)
    return ", everywhere" if 2 * wrong > marks.numel() else ", scattered over the output"


def warm_up(device: torch.device) -> None:
    """Loads the kernels that most comparisons use."""
    image = torch.empty(4, 16, 32, 32, device=device).normal_()
    locate(image, image.exp(), Tolerance.of(0.0), 1.0)
    difference(image, image)


class Fingerprinter:
    """Tells whether memory changed, without a copy of it."""

    def __init__(self) -> None:
        self._key = secrets.randbits(30) + 2

    def of(self, storages: Iterable[torch.UntypedStorage]) -> list[int]:
        totals = []
        for storage in storages:
            words = tensors.bytes_on(storage)
            total = torch.zeros(1, dtype=torch.int64, device=words.device)
            if len(words):
                words = words if len(words) % 4 else words.view(torch.int32)
                kernels.launch_over(kernels.add_fingerprint, words, total, self._key)
            totals.append(total)
        return [int(total) for total in totals]
