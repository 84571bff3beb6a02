"""Which of a task's inputs Python may read, as it reads shapes: small tensors of lengths or offsets."""

import math
from collections.abc import Iterable

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.dtypes import ELEMENT_BYTES, FLOAT_BYTES
from kernel_env.v1.plan_pb2 import Plan, Value, View
from kernel_env.verdicts import MAX_READABLE_ELEMENTS

# Narrower integers hold quantised data.
_DTYPES = {"bool", "int32", "int64"}


def readable_inputs(task: Plan) -> list[int]:
    """Their places, from the draw alone. Some drawn input must stay unseen, or the host could do the task."""
    steps, inputs = task.draw.steps, task.draw.outputs
    draws = traits.random_draws(task)
    drawn_floats = flow.following(draws, steps, None) & _feeding_floats(task)
    places = [
        place
        for place, view in enumerate(inputs)
        if view.dtype in _DTYPES
        and task.buffers[view.buffer].size_bytes <= MAX_READABLE_ELEMENTS * ELEMENT_BYTES[view.dtype]
        # Labels that are the largest of a float input would give that input away.
        and drawn_floats.isdisjoint(sources_of(task, [place]))
    ]
    secret = flow.following(draws - sources_of(task, places), steps, None)
    return places if any(view.buffer in secret for view in inputs) else []


def sources_of(task: Plan, places: Iterable[int]) -> set[int]:
    """The buffers of the draw that go into the inputs at these places."""
    return flow.needed_for((task.draw.outputs[place].buffer for place in places), task.draw.steps, None)[1]


def sources_of_others(task: Plan, places: Iterable[int]) -> set[int]:
    """Those that go into all the other inputs."""
    return sources_of(task, set(range(len(task.draw.outputs))).difference(places))


def is_small_integer(view: View) -> bool:
    return view.dtype in _DTYPES and math.prod(view.shape) <= MAX_READABLE_ELEMENTS


def open_to_candidates(task: Plan) -> list[int]:
    """Without those that the task writes: a kernel would then write them too, and the host not know."""
    written = flow.written_by(task.steady.steps, None)
    return [place for place in task.readable_inputs if task.steady.inputs[place].buffer not in written]


def rearrangeable(task: Plan) -> list[int]:
    """The readable inputs that stay valid in another order: no other input is made from them.

    What a task's Python does with the values that it reads is not in its plan. So then its own draws are left
    alone, and so is everything if it writes an input, perhaps where an index points.
    """
    others = sources_of_others(task, task.readable_inputs)
    places = [place for place in task.readable_inputs if others.isdisjoint(sources_of(task, [place]))]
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
