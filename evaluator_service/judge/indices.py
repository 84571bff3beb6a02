"""Judges the indices of a top-k, sort or argmax by the values that they point at.

Among equal values any index is right, and so it is among values that differ only by rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from evaluator_service.judge import compare
from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.operators import CASTS, ORDERINGS, base_name
from evaluator_service.replay import tensors
from kernel_env.v1.plan_pb2 import Operator, Plan, View

# Two values may each be off, in opposite directions, by twice the most that an honest run is in their row.
ROW_ERROR_FACTOR = 4


@dataclass(frozen=True)
class Ordering:
    """The operator whose indices an output is."""

    # What it orders, and along which axis. None is the flattened tensor.
    source: View
    axis: int | None
    # Equal values must then keep their order.
    stable: bool


def orderings_of(task: Plan) -> dict[int, Ordering]:
    """By the place of the output. Its indices may have been reshaped, or cast to another integer type."""
    found: dict[int, Ordering] = {}
    for op in flow.operators_in(task.steady.steps):
        name, first = base_name(op), next(flow.operands(op), View())
        for index in op.changed:
            found = {key: each for key, each in found.items() if index not in (key, each.source.buffer)}
        if name in ORDERINGS and traits.jumps(op) and flow.is_contiguous(op.results[-1]):
            found[op.results[-1].buffer] = _ordering(op)
        elif (
            name in CASTS
            and first.buffer in found
            and _is_whole(task, first)
            and "int" in op.results[0].dtype
        ):
            found[op.results[0].buffer] = found[first.buffer]
    outputs = enumerate(task.steady.outputs)
    return {
        place: found[view.buffer] for place, view in outputs if view.buffer in found and _is_whole(task, view)
    }


def _is_whole(task: Plan, view: View) -> bool:
    return flow.is_contiguous(view) and flow.view_bytes(view) == task.buffers[view.buffer].size_bytes


def _ordering(op: Operator) -> Ordering:
    formals = getattr(getattr(torch.ops.aten, op.name), op.overload)._schema.arguments
    given = dict(zip((formal.name for formal in formals), op.args, strict=False)) | dict(op.kwargs)
    settings: dict[str, Any] = {formal.name: formal.default_value for formal in formals}
    settings |= {
        name: tensors.decode(value, lambda view: view, torch.device("cpu")) for name, value in given.items()
    }
    return Ordering(settings["self"], settings.get("dim"), bool(settings.get("stable")))


class Ranking:
    """The values that one ordering saw, and how far rounding may move them."""

    def __init__(self, ordering: Ordering, sources: Sequence[torch.Tensor]) -> None:
        """`sources` are its operand in several honest runs, the most exact first."""
        self._ordering = ordering
        self._axis = ordering.axis or 0
        values = [
            compare.plain(s).reshape(-1) if ordering.axis is None or not s.dim() else compare.plain(s)
            for s in sources
        ]
        self._values = values[0]
        errors = [
            (each - values[0]).abs().nan_to_num(0, 0, 0).amax(self._axis, keepdim=True) for each in values
        ]
        self._margin = ROW_ERROR_FACTOR * torch.stack([error.double() for error in errors]).amax(0)

    def nearest_to(self, got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        """`got` where its index is as good as the expected one, and `expected` elsewhere."""
        axis, shape = self._axis, list(self._values.shape)
        size, shape[axis] = shape[axis], -1
        ours, theirs = (each.long().reshape(shape) for each in (got, expected))
        picked, wanted = self._values.gather(axis, ours.clamp(0, size - 1)), self._values.gather(axis, theirs)
        is_close = (picked.double() - wanted.double()).abs() < self._margin
        is_tied = (picked == wanted) & ((self._margin > 0) | (not self._ordering.stable))
        has_repeats = (ours.sort(axis).values.diff(dim=axis) == 0).any(axis, keepdim=True)
        is_right = (is_close | is_tied) & (ours >= 0) & (ours < size) & ~has_repeats
        return torch.where(is_right.reshape(got.shape), got, expected)
