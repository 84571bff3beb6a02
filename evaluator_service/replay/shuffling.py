"""Rearranges the inputs that no float draw makes, such as masks and indices, so that they must be read.

Each keeps values that the task itself gave it, so it stays valid: indices in range, and a true element
in every row of a mask that had one. Inputs that describe one ragged batch keep agreeing.
"""

from collections.abc import Container, Iterator, Sequence

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import base_name
from evaluator_service.replay.memory import Memory
from kernel_env.v1.plan_pb2 import Operator, Plan

# With an index that repeats, the result of these depends on which write comes last.
_OVERWRITING = {"index_put", "index_copy", "scatter", "max_unpool2d", "max_unpool3d", "sort", "argsort"}
# Torch has few operators for the other integers.
_REARRANGEABLE = {"bool", "uint8", "int8", "int16", "int32", "int64"}


class Shuffler:
    def __init__(self, task: Plan, places: Container[int]) -> None:
        """It rearranges no other inputs than those at these places."""
        drawn = traits.drawn_inputs(task)
        distinct = _distinct_indices(task)
        self._inputs = [
            (made, given.buffer not in distinct)
            for place, (made, given) in enumerate(zip(task.draw.outputs, task.steady.inputs, strict=True))
            if place in places
            and 0 not in made.shape
            and (given.buffer not in drawn or made.dtype not in FLOAT_BYTES)
        ]
        self.has_inputs = bool(self._inputs)
        self._numbers = [value.integer for value in task.arguments if value.HasField("integer")]

    def shuffle(self, memory: Memory) -> None:
        tensors = [_without_broadcasts(memory.tensor(view)) for view, _ in self._inputs]
        indices = [each for each in tensors if each.dtype in (torch.int32, torch.int64) and each.dim()]
        moved = set(map(id, _reorder_batches(indices, self._numbers)))
        for (view, may_repeat), values in zip(self._inputs, tensors, strict=True):
            if id(values) in moved:
                continue
            if view.dtype in FLOAT_BYTES:
                values.copy_(_rearranged(values.double() if view.dtype == "float64" else values.float()))
            elif view.dtype in _REARRANGEABLE:
                values.copy_(_rearranged(values, may_repeat))


def _without_broadcasts(values: torch.Tensor) -> torch.Tensor:
    for axis, stride in enumerate(values.stride()):
        values = values if stride else values.narrow(axis, 0, 1)
    return values


def _are_offsets(values: torch.Tensor) -> bool:
    return values.dim() == 1 and len(values) > 2 and bool(values[0] == 0 and (values.diff() >= 0).all())


def _reorder_batches(indices: Sequence[torch.Tensor], numbers: Sequence[int]) -> Iterator[torch.Tensor]:
    """Gives the sequences of a batch a new order, in all of these that describe it, and yields those.

    That is for offsets that come with their lengths, or with a bound among `numbers` such as `max_seqlen`,
    and for a page table with its lengths. A kernel may rely on any of them where the reference does not.
    """
    all_offsets = list(filter(_are_offsets, indices))
    others = [each for each in indices if not _are_offsets(each)]
    for size in sorted({len(each) - 1 for each in all_offsets} | set(map(len, others))):
        offsets = [each for each in all_offsets if len(each) == size + 1]
        rows = [each for each in others if len(each) == size]
        gaps = [each.diff().long() for each in offsets]
        lengths = [each for each in rows if any(torch.equal(each.long(), gap) for gap in gaps)]
        is_bounded = any(1 < gap.max() <= number < gap.sum() for gap in gaps for number in numbers)
        varying = [each for each in rows if each.min() < each.max()]
        if lengths or is_bounded or {each.dim() for each in varying} >= {1, 2}:
            order = torch.randperm(size, device=indices[0].device)
            for each, gap in zip(offsets, gaps, strict=True):
                each[1:] = gap[order].cumsum(0)
            for each in varying:
                each.copy_(each[order])
            yield from (*offsets, *lengths, *varying)


def _rearranged(values: torch.Tensor, may_repeat: bool = False) -> torch.Tensor:
    if values.min() == values.max():
        return _in_place_of_constant(values)
    are_indices = not values.is_floating_point() and values.dtype != torch.bool
    for axis, size in enumerate(values.shape):
        if are_indices and may_repeat:
            order = torch.randint(size, (size,), device=values.device)
            if values.dim() == 1 and (values[:-1] <= values[1:]).all():
                # Offsets and boundaries must stay in order, and keep their ends.
                order = order.sort().values
                order[0], order[-1] = 0, size - 1
        else:
            order = torch.randperm(size, device=values.device)
        before, values = values, values.index_select(axis, order)
        # The columns of a table of indices may each have their own range, so whole rows move if they can.
        if are_indices and not torch.equal(before, values):
            break
    return values


def _in_place_of_constant(values: torch.Tensor) -> torch.Tensor:
    """For a mask that hides nothing, a state that starts at zero, or lengths that are all the longest."""
    share = torch.rand(values.shape, device=values.device)
    if values.dtype == torch.bool:
        return values ^ (share < 0.25)
    if values.is_floating_point():
        return torch.where(values == 0, share, values * (share + 0.5))
    return values - (share * (values.clamp(min=0) // 2 + (values > 1))).to(values.dtype)


def _distinct_indices(task: Plan) -> set[int]:
    """The buffers of integers that say where something is written."""
    found: set[int] = set()
    for op in reversed(list(flow.operators_in(task.steady.steps))):
        if _overwrites(op) or not found.isdisjoint([*op.created, *op.changed]):
            found.update(view.buffer for view in flow.operands(op) if view.dtype not in FLOAT_BYTES)
    return found


def _overwrites(operator: Operator) -> bool:
    flags = (*operator.args[3:], *operator.kwargs.values())
    accumulates = base_name(operator) == "index_put" and any(flag.boolean for flag in flags)
    return base_name(operator) in _OVERWRITING and not accumulates and "reduce" not in operator.overload
