"""Plans a task for each level, and keeps only operators that leave it fit for training."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from env_service.kernel_tasks.generator.axes import ENDINGS, WITHIN
from env_service.kernel_tasks.generator.draft import Draft, Operator, Size, elements
from env_service.kernel_tasks.generator.mixers import MIXERS, attention, residual_layer
from env_service.kernel_tasks.generator.pointwise import NOVEL_POINTWISE, POINTWISE
from env_service.kernel_tasks.generator.render import render
from env_service.kernel_tasks.generator.shapes import draw_size, empty_draft
from env_service.kernel_tasks.generator.workloads import MAX_ELEMENTS, Workloads, draw_workloads

MAX_COUNT = 100_000

# The reference's time on an H100: at least this at peak rates, and at most this by the slow guess.
_MIN_MS, _MAX_MS = 0.1, 3.0
_MIN_BATCH = 8
# Below this, a linear layer waits for its weights instead of computing.
_MIN_ROWS = 512
_TRIES_PER_OPERATOR = 8

# The operators that may fill one place in a task.
Slot = Sequence[Operator]


@dataclass(frozen=True)
class GeneratedTask:
    # Such as "level2/s0_17_Linear_Erf_Sum": the seed, the task's number in its level, and its operators.
    id: str
    source: str
    # What the source was written from, and a solution can be.
    draft: Draft = field(compare=False, repr=False)
    workloads: Workloads = field(compare=False, repr=False)


def _maybe(rng: Random, chance: float, slot: Slot) -> list[Slot]:
    return [slot] if rng.random() < chance else []


def _level1(rng: Random) -> list[Slot]:
    """Elementwise operators, and at most one that looks along an axis."""
    slots: list[Slot] = [POINTWISE] * rng.choice((1, 1, 2, 2, 3))
    kind = rng.random()
    if kind < 0.3:
        slots.insert(rng.randint(0, len(slots)), WITHIN)
    return slots + [ENDINGS] * (kind > 0.6)


def _level2(rng: Random) -> list[Slot]:
    """One matmul or convolution, and what can be fused with it."""
    after: list[Slot] = [POINTWISE] * rng.randint(1, 3)
    if rng.random() < 0.4:
        after.insert(rng.randint(0, len(after)), WITHIN)
    return [*_maybe(rng, 0.2, (*POINTWISE, *WITHIN * 4)), MIXERS, *after, *_maybe(rng, 0.5, ENDINGS)]


def _level3(rng: Random) -> list[Slot]:
    """Two or three layers, with attention and residual connections."""
    slots = _maybe(rng, 0.3, WITHIN)
    layers = (*MIXERS, *[attention] * 6)
    for _ in range(rng.randint(1, 2)):
        slots += [layers, *_maybe(rng, 0.6, WITHIN), POINTWISE]
    slots.append([residual_layer] if rng.random() < 0.4 else layers)
    return slots + _maybe(rng, 0.3, WITHIN) + _maybe(rng, 0.5, POINTWISE) + _maybe(rng, 0.3, ENDINGS)


PLANS: dict[int, Callable[[Random], list[Slot]]] = {1: _level1, 2: _level2, 3: _level3}


def generate(count: int, seed: int = 0, levels: Sequence[int] = tuple(PLANS)) -> Iterator[GeneratedTask]:
    """Takes from the levels in turn. An id means the same task whatever the count and the levels."""
    if not 0 < count <= MAX_COUNT:
        raise ValueError(f"the count must be from 1 to {MAX_COUNT:,}, not {count:,}")
    if not levels or not set(levels) <= set(PLANS):
        raise ValueError(f"the levels are {', '.join(map(str, PLANS))}, not {list(levels)}")
    streams = [_tasks_of_level(level, seed) for level in sorted(set(levels))]
    return (next(stream) for stream in itertools.islice(itertools.cycle(streams), count))


def _tasks_of_level(level: int, seed: int) -> Iterator[GeneratedTask]:
    rng = Random(f"{seed}/{level}")
    seen: set[tuple[str, ...]] = set()
    while True:
        draft = _fill(PLANS[level](rng), rng)
        if draft is None or draft.names in seen or (batch := _draw_batch(draft, rng)) is None:
            continue
        seen.add(draft.names)
        task_id = "_".join([f"level{level}/s{seed}", str(len(seen)), *draft.names])
        # Any further draw from `rng` would change the operators of every later task.
        workloads = draw_workloads(draft, batch, Random(task_id))
        yield GeneratedTask(task_id, render(draft, workloads), draft, workloads)


def _fill(slots: list[Slot], rng: Random) -> Draft | None:
    """Every task gets an operator that KernelBench lacks, so none can repeat a task from there."""
    novel_place = rng.choice([place for place, slot in enumerate(slots) if slot is POINTWISE])
    draft = empty_draft(rng)
    for place, slot in enumerate(slots):
        if place == novel_place and not any(step.novel for step in draft.steps):
            slot = NOVEL_POINTWISE
        longer = _extend(draft, slot, rng)
        if longer is None:
            return None
        draft = longer
    return draft


def _extend(draft: Draft, slot: Slot, rng: Random) -> Draft | None:
    for _ in range(_TRIES_PER_OPERATOR):
        longer = rng.choice(slot)(draft, rng)
        if longer is None or longer.names[-1:] == draft.names[-1:]:
            continue
        if longer.values.tells_kernels_apart and (slot is ENDINGS or longer.values.lively):
            return longer
    return None


def _draw_batch(draft: Draft, rng: Random) -> Size | None:
    rows = len(draft.input_shape) == 1
    low = max(_MIN_ROWS if rows else _MIN_BATCH, math.ceil(_MIN_MS / draft.fastest_ms))
    high = min(int(_MAX_MS / draft.slowest_ms), MAX_ELEMENTS // max(map(elements, draft.tensors)), 4 * low)
    for _ in range(_TRIES_PER_OPERATOR if low <= high else 0):
        if low <= (size := draw_size(rng, low, high)) <= high:
            return Size("batch_size", size, rng.choice((7, 11, 19)) if rows else 3)
    return None
