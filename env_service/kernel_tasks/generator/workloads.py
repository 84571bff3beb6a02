"""Gives a planned task two more workloads, so that a kernel can't hard-code its sizes."""

import math
from dataclasses import dataclass
from random import Random

from env_service.kernel_tasks.generator.draft import Draft, Size, Workload, elements_in
from env_service.kernel_tasks.generator.shapes import SMALL_GROUPS

# 512 MiB of float32.
MAX_ELEMENTS = 512 * 2**20 // 4
# How far a size may move from the first workload's. The batch then makes up the difference.
_MIN_FACTOR, _MAX_FACTOR = 0.6, 1.25


@dataclass(frozen=True)
class Workloads:
    """The sizes at which a task is judged. Each has a value for every one of its globals."""

    first: Workload
    # Shown beside the first. Its sizes are odd wherever the operators allow.
    odd: Workload
    hidden: Workload
    # For the interpreter: in place of the two that are shown, and of the hidden one.
    small: Workload
    hidden_small: Workload

    @property
    def on_gpu(self) -> tuple[Workload, ...]:
        return self.first, self.odd, self.hidden


def draw_workloads(draft: Draft, batch: Size, rng: Random) -> Workloads:
    """The first workload has the sizes that were planned, and the others move about as much data."""
    sizes = (batch, *draft.sizes)
    first = {size.name: size.on_gpu for size in sizes}
    # A group norm keeps its number of groups, and its channels stay a multiple of that.
    group_counts: set[str] = set()
    multiples: dict[str, int] = {}
    for step, shape in zip(draft.steps, draft.step_shapes, strict=True):
        if step.name == "GroupNorm":
            (groups,), channels = step.sizes, shape[0].text
            group_counts.add(groups.name)
            multiples[channels] = math.lcm(multiples.get(channels, 1), groups.on_gpu)
    free = [size for size in draft.sizes if size.name not in group_counts]

    def draw(*earlier: Workload, odd: bool) -> Workload:
        workload = dict(first)
        for size in free:
            target = size.on_gpu * rng.uniform(_MIN_FACTOR, _MAX_FACTOR)
            taken = {other[size.name] for other in earlier}
            workload[size.name] = _near(target, multiples.get(size.name, 1 if odd else 4), taken, odd=odd)
        target = batch.on_gpu * _data(draft, first) / _data(draft, workload)
        most = MAX_ELEMENTS // max(elements_in(shape, workload) for shape in draft.tensors)
        taken = {other[batch.name] for other in earlier}
        workload[batch.name] = _near(target, 1, taken, odd=odd, most=most)
        return workload

    odd = draw(first, odd=True)
    small = {size.name: size.in_interpreter for size in sizes}
    smaller = {
        size.name: size.in_interpreter - (SMALL_GROUPS if size.name in multiples else 2) for size in free
    }
    smaller[batch.name] = max(2, batch.in_interpreter // 2)
    return Workloads(first, odd, draw(first, odd, odd=False), small, small | smaller)


def _data(draft: Draft, workload: Workload) -> int:
    """The elements of all tensors, for one item of the batch."""
    return sum(elements_in(shape, workload) for shape in draft.tensors)


def _near(target: float, unit: int, taken: set[int], *, odd: bool, most: float = math.inf) -> int:
    """The multiple of `unit` that is nearest to the target and not yet taken. With `odd`, an odd multiple."""
    middle = int(min(target, most)) // unit
    counts = (count for count in range(max(1, middle - 4), middle + 5) if count % 2 or not odd)
    choices = (count * unit for count in counts if count * unit <= most)
    return min(choices, key=lambda size: (size in taken, abs(size - target)))
