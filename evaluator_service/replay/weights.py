"""Gives a task's weights values at which none of them can be skipped or guessed."""

import math
from collections import defaultdict

import torch

from evaluator_service.plan import products
from evaluator_service.plan import steps as flow
from evaluator_service.plan.domains import must_stay_positive
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import Role, base_name, role_of
from evaluator_service.plan.weights import Slot, slots_of
from evaluator_service.replay.draws import UNTOUCHED, WeightDraw
from evaluator_service.replay.memory import Memory
from kernel_env.v1.plan_pb2 import Operator, Plan, View
from kernel_env.v1.verdict_pb2 import WEIGHT_KIND_OPPOSITE, WEIGHT_KIND_TASK

# A matrix's variance times its inputs. At 2, a signal keeps its size through many layers with ReLU.
GAIN = 2.0
# Recurrent layers turn chaotic above 1.
RECURRENT_GAIN = 0.5
# The sizes of scales and shifts: like the activations' own, and never near zero.
LEAST_SIZE, MOST_SIZE = 0.3, 1.2


class WeightMaker:
    """Changes each weight right after `__init__` last writes it, so that copies made later follow."""

    def __init__(self, task: Plan) -> None:
        self._task = task
        self._due: dict[int, list[Slot]] = defaultdict(list)
        for slot in slots_of(task):
            if slot.needs_randomising or _is_learned(slot):
                self._due[slot.finished_after].append(slot)
        self._deviations = _matrix_deviations(task)
        self._positive = must_stay_positive(task)
        self.has_weights = bool(self._due)

    def vary(self, memory: Memory, draw: WeightDraw, steps_done: int) -> None:
        for slot in self._due.get(steps_done, ()) if draw.kind != UNTOUCHED else ():
            weight = memory.tensor(self._task.weights[slot.index].view)
            is_restricted = slot.buffer in self._positive
            if draw.kind != WEIGHT_KIND_TASK and _is_learned(slot):
                values = _varied(
                    weight, self._deviations.get(slot.buffer) if len(slot.squeezed) > 1 else None
                )
                values = values.neg_() if draw.kind == WEIGHT_KIND_OPPOSITE else values
                weight.copy_(values.copysign_(weight.float()) if draw.guarded and is_restricted else values)
            elif slot.needs_randomising:
                weight.copy_(_moved(weight.float(), keep_positive=is_restricted))


def _is_learned(slot: Slot) -> bool:
    return slot.is_parameter and slot.dtype in FLOAT_BYTES and (bool(slot.name) or not slot.derived)


def _moved(weight: torch.Tensor, keep_positive: bool) -> torch.Tensor:
    """Keeps ones and zeros from hiding a skipped scale or shift. A positive weight stays positive."""
    noise = torch.empty_like(weight).normal_(0, 0.3)
    scaled = weight * torch.empty_like(weight).uniform_(0.5, 1.5)
    return torch.where(weight == 0, noise.abs_() if keep_positive else noise, scaled)


def _varied(weight: torch.Tensor, deviation: float | None) -> torch.Tensor:
    """`deviation` is for a matrix, and anything else becomes a scale or shift near 1."""
    values = torch.empty_like(weight, dtype=torch.float32)
    if deviation:
        return values.normal_(0, deviation)
    return values.uniform_(LEAST_SIZE, MOST_SIZE).copysign_(torch.empty_like(values).normal_())


def _matrix_deviations(task: Plan) -> dict[int, float]:
    """By buffer, for the weights that matmuls and convolutions multiply by, or by something made of them."""
    varying = flow.dependent_on_inputs(task.steady, None)
    deviations: dict[int, float] = {}
    for op in reversed(list(flow.operators_in([*task.init, *task.first.steps, *task.steady.steps]))):
        role, operands = role_of(op), list(flow.operands(op))
        inherited = next((deviations[index] for index in op.created if index in deviations), None)
        for view in operands:
            if view.buffer in varying:
                continue
            if role in (Role.LIBRARY, Role.LAYER):
                gain = RECURRENT_GAIN if role is Role.LAYER else GAIN
                deviations[view.buffer] = math.sqrt(gain / max(_fan_in(op, view, view is operands[0]), 1))
            elif inherited and varying.isdisjoint(op.created):
                deviations.setdefault(view.buffer, inherited)
    return deviations


def _fan_in(operator: Operator, factor: View, is_first: bool) -> int:
    """How many of the factor's elements go into one result."""
    name, shape = base_name(operator), list(factor.shape)
    if "conv" in name:
        return math.prod([*shape[:1], *shape[2:]] if products.is_transposed(operator) else shape[1:])
    sums_last_axis = name == "linear" or is_first or role_of(operator) is Role.LAYER
    return math.prod(shape[-1:] if sums_last_axis else shape[-2:-1])
