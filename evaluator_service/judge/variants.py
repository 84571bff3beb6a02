"""Other honest ways to compute a task. How far they lie apart says how far a right kernel may be off."""

import functools
import math
from collections.abc import Callable, Container
from typing import Any, override

import torch

from evaluator_service.plan import library, traits
from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import ELEMENT_BYTES
from evaluator_service.plan.operators import (
    COMPARISONS,
    ORDERINGS,
    base_name,
    multiplies_matrices,
)
from evaluator_service.plan.precision import dtypes_by_buffer, dtypes_in
from evaluator_service.replay import tensors
from evaluator_service.replay.memory import Memory
from kernel_env.v1.plan_pb2 import Operator, Plan, View

TF32_MASK = -1 << 13
# How far a value may rightly be off, relative to its size, after a few roundings in float32 or in TF32.
FLOAT32_MARGIN = 2.0**-20
TF32_MARGIN = 2.0**-8
# Under any difference between float32 values, and far over float64's rounding.
TIE_BREAK = 2.0**-26
_HALVES = {"float16", "bfloat16"}


def computes_in_halves(task: Plan) -> bool:
    return not _HALVES.isdisjoint(dtypes_in(task.steady.steps))


def can_be_widened(task: Plan) -> bool:
    """Not if it reads a float's bits as another type."""
    return all(len(names) == 1 for names in dtypes_by_buffer(task.steady.steps).values())


def _margins(task: Plan) -> dict[int, float]:
    """By buffer: how far its values may rightly be off, after the coarsest step that led to them."""
    margins: dict[int, float] = {}
    for op in flow.operators_in(task.steady.steps):
        own = [torch.finfo(getattr(torch, view.dtype)).eps for view in op.results if view.dtype in _HALVES]
        own += [TF32_MARGIN] if multiplies_matrices(op) else []
        margin = max(FLOAT32_MARGIN, *own, *(margins.get(view.buffer, 0) for view in flow.operands(op)), 0)
        margins.update(dict.fromkeys([*op.created, *op.changed], margin))
    return margins


class PlainMemory(Memory):
    """The task as it was recorded."""

    def __init__(self, plan: Plan, armed: Memory) -> None:
        super().__init__(plan, armed.device, armed.storages)


class TruncatingMemory(PlainMemory):
    """Cuts factors to TF32 as `tl.dot` does. Unlike cuBLAS's rounding, that shrinks every product."""

    @override
    def operand(self, view: View, operator: Operator) -> torch.Tensor:
        tensor = self.tensor(view)
        is_factor = multiplies_matrices(operator) and view != library.addend(operator)
        if view.dtype == "float32" and is_factor:
            return (tensor.view(torch.int32) & TF32_MASK).view(torch.float32)
        return tensor


class WideMemory(PlainMemory):
    """The exact run: 16-bit floats become float32, or in a task without them, float32 becomes float64.

    Each buffer is converted when it is first read. Casts to integers and to fp8 stay, as part of the task.
    """

    def __init__(self, plan: Plan, armed: Memory) -> None:
        super().__init__(plan, armed)
        self._narrow, self._wide = (
            (_HALVES, torch.float32) if computes_in_halves(plan) else ({"float32"}, torch.float64)
        )
        self._converted: set[int] = set()

    @override
    def dtype(self, recorded: torch.dtype) -> torch.dtype:
        return self._wide if tensors.torch_name(recorded) in self._narrow else recorded

    @override
    def tensor(self, view: View) -> torch.Tensor:
        if view.dtype not in self._narrow:
            return super().tensor(view)
        if view.buffer not in self._converted:
            whole = torch.empty(0, dtype=getattr(torch, view.dtype), device=self.device)
            self.storages[view.buffer] = (
                whole.set_(self.storages[view.buffer]).to(self._wide).untyped_storage()
            )
            self._converted.add(view.buffer)
        return tensors.tensor_on(self.storages[view.buffer], view, self._wide)

    @override
    def bind(self, view: View, result: torch.Tensor, operands: Container[int]) -> None:
        if view.dtype not in self._narrow:
            return super().bind(view, result, operands)
        if view.buffer not in self.storages:
            size = self.size_bytes(view.buffer) // ELEMENT_BYTES[view.dtype] * self._wide.itemsize
            self.storages[view.buffer] = torch.UntypedStorage(size, device=self.device)
            self._converted.add(view.buffer)
        self.tensor(view).copy_(result)
        return None


class NudgedMemory(WideMemory):
    """An exact run that settles every close call one way: `direction` is 1 for up, or -1 for down.

    A close call is a tie in a sort or maximum, or a value within rounding error of a boundary.
    """

    def __init__(self, plan: Plan, armed: Memory, direction: int) -> None:
        super().__init__(plan, armed)
        self._direction = direction
        self._varying = flow.dependent_on_inputs(plan.steady, None)
        self._margins = _margins(plan)

    @override
    def call(
        self, operator: Operator, op: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        source = next(flow.operands(operator), None)
        if source is None or source.buffer not in self._varying or not traits.jumps(operator):
            return op(*args, **kwargs)
        if base_name(operator) in ORDERINGS:
            return self._with_ties_broken(operator, op, args, kwargs)
        values = args[0]
        size = values.abs().nan_to_num_(0, 0, 0)
        nudged = values + self._direction * self._margins.get(source.buffer, FLOAT32_MARGIN) * (
            size + size.square().mean().sqrt() / 2
        )
        # A value that is exactly on the boundary got there by design, as after `round` or `relu`.
        if base_name(operator) in COMPARISONS:
            nudged = torch.where(values == args[1], values, nudged)
        elif (result := getattr(torch, operator.results[0].dtype)).itemsize == 1 and result.is_floating_point:
            limit = torch.finfo(result).max
            nudged = torch.where(size <= limit, nudged.clamp(-limit, limit), values)
        elif base_name(operator) != "round":
            nudged = torch.where(values == values.round(), values, nudged)
        return op(values.copy_(nudged) if operator.changed else nudged, *args[1:], **kwargs)

    def _with_ties_broken(
        self, operator: Operator, op: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        if kwargs.get("stable"):
            return op(*args, **kwargs)
        # Rounded as the task has them, since that is what makes most ties.
        recorded = getattr(torch, operator.args[0].tensor.dtype)
        values = args[0].to(recorded).double()
        # Rises from 0 to 1 along every axis, or along the flattened tensor if it gives a single index.
        shape = [values.numel()] if math.prod(operator.results[-1].shape) == 1 else values.shape
        steps = torch.meshgrid(
            [torch.arange(n, dtype=values.dtype, device=values.device) for n in shape], indexing="ij"
        )
        place = functools.reduce(torch.add, steps).reshape(values.shape) / sum(shape)
        size = values.abs().nan_to_num_(0, 0, 0).add_(2.0**-200)
        result = op(size.mul_(place).mul_(self._direction * TIE_BREAK).add_(values), *args[1:], **kwargs)
        if isinstance(result, torch.Tensor):
            return result
        found = result[0] if recorded.is_floating_point else result[0].round()
        return found.to(args[0].dtype), result[1]
