"""Which of a task's inputs Python may read, as it reads shapes: small tensors of lengths or offsets."""

import math
from collections.abc import Iterable

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.dtypes import ELEMENT_BYTES, FLOAT_BYTES
from evaluator_service.plan.operators import is_random
from kernel_env.v1.plan_pb2 import Plan, Value, View

MAX_ELEMENTS = 1 << 16
# Narrower integers hold quantised data.
_DTYPES = {"bool", "int32", "int64"}


def readable_inputs(task: Plan) -> list[int]:
    """Their places, from the draw alone. Some drawn input must stay unseen, or the host could do the task."""
    steps, inputs = task.draw.steps, task.draw.outputs
    draws = {view.buffer for op in flow.operators_in(steps) if is_random(op) for view in op.results}
    drawn_floats = flow.following(draws, steps, None) & _feeding_floats(task)
    places = [
        place
        for place, view in enumerate(inputs)
        if view.dtype in _DTYPES
        and task.buffers[view.buffer].size_bytes <= MAX_ELEMENTS * ELEMENT_BYTES[view.dtype]
        # Labels that are the largest of a float input would give that input away.
        and drawn_floats.isdisjoint(flow.needed_for([view.buffer], steps, None)[1])
    ]
    known = flow.needed_for((inputs[place].buffer for place in places), steps, None)[1]
    secret = flow.following(draws - known, steps, None)
    return places if any(view.buffer in secret for view in inputs) else []


def is_small_integer(view: View) -> bool:
    return view.dtype in _DTYPES and math.prod(view.shape) <= MAX_ELEMENTS


def open_to_candidates(task: Plan) -> list[int]:
    """Without those that the task writes: a kernel would then write them too, and the host not know."""
    written = flow.written_by(task.steady.steps, None)
    return [place for place in task.readable_inputs if task.steady.inputs[place].buffer not in written]


def rearrangeable(task: Plan) -> list[int]:
    """The readable inputs that stay valid in another order: no other input is made from them.

    What a task's Python does with the values that it reads is not in its plan. So then its own draws are left
    alone, and so is everything if it writes an input, perhaps where an index points.
    """
    steps, inputs = task.draw.steps, task.draw.outputs
    others = flow.needed_for(
        (v.buffer for p, v in enumerate(inputs) if p not in task.readable_inputs), steps, None
    )[1]
    places = [
        p
        for p in task.readable_inputs
        if others.isdisjoint(flow.needed_for([inputs[p].buffer], steps, None)[1])
    ]
    if not task.reads_inputs:
        return places
    given = [view.buffer for view in task.steady.inputs]
    if not flow.written_by(task.steady.steps, None).isdisjoint(given):
        return []
    drawn = traits.drawn_inputs(task)
    return [place for place in places if given[place] not in drawn]


def _feeding_floats(task: Plan) -> set[int]:
    """The float inputs, and the floats that they are made of with no integer in between."""
    found = {view.buffer for view in task.draw.outputs if view.dtype in FLOAT_BYTES}
    for op in reversed(list(flow.operators_in(task.draw.steps))):
        if not found.isdisjoint([*op.created, *op.changed]):
            found.update(view.buffer for view in flow.operands(op) if view.dtype in FLOAT_BYTES)
    return found


def floats_in(values: Iterable[Value]) -> list[Value]:
    """The finite Python floats among arguments, however they are nested."""
    return [
        found
        for value in values
        for found in ([value] if value.HasField("real") else floats_in(flow.items_of(value)))
        if math.isfinite(found.real)
    ]
