"""Gives a task's readable inputs real values, so that Python can read them, and varies what Python sees."""

import random
from collections.abc import Iterable

import torch

from evaluator_service.plan import readable
from evaluator_service.plan.operators import is_random
from evaluator_service.replay import tensors
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.shuffling import Shuffler
from evaluator_service.untrusted.recorder.host_values import HostValues
from kernel_env.v1.plan_pb2 import Pins, Plan, Value, View
from kernel_env.v1.workers_pb2 import Variation


def pins_for(draw: Plan, places: list[int], values: HostValues) -> Pins:
    """`draw` has arguments and a draw, which `values` can work out."""
    inputs, steps = draw.draw.outputs, draw.draw.steps
    pins = Pins(
        arguments=draw.arguments, inputs={p: _bytes(values.storage(inputs[p].buffer)) for p in places}
    )
    # A draw that also goes into another input must come out on the device as it did here.
    shared = readable.sources_of(draw, places) & readable.sources_of_others(draw, places)
    for position, step in enumerate(steps):
        if step.HasField("operator") and is_random(step.operator):
            view = step.operator.results[0]
            if view.buffer in shared:
                pins.draws[position] = _bytes(values.storage_after(step, view.buffer))
    return pins


def lie_alike(some: Plan, other: Plan) -> bool:
    """Whether two draws give tensors of the same shapes and layouts."""

    def layout(plan: Plan) -> list[object]:
        return [
            (plan.buffers[v.buffer].size_bytes, v.dtype, v.offset, v.shape, v.strides)
            for v in plan.draw.outputs
        ]

    return layout(some) == layout(other)


def vary_floats(arguments: Iterable[Value], variation: Variation) -> None:
    """Towards zero, so that a probability or a decay stays one."""
    choices = random.Random(variation.seed)
    for value in readable.floats_in(arguments) if variation.scales_floats else ():
        factor = choices.uniform(0.55, 0.85)
        value.real = value.real * factor or (1 - factor if variation.replaces_zeros else 0.0)


def shuffle(pins: Pins, unvaried: Plan, seed: int) -> None:
    """Rearranges pinned inputs as a trial would. `unvaried` is the task's whole plan without this."""
    views: dict[int, View] = {place: unvaried.draw.outputs[place] for place in pins.inputs}
    storages = {
        views[place].buffer: tensors.from_bytes(data).untyped_storage() for place, data in pins.inputs.items()
    }
    torch.default_generator.manual_seed(seed)
    Shuffler(unvaried, readable.rearrangeable(unvaried)).shuffle(
        Memory(unvaried, torch.device("cpu"), storages)
    )
    pins.inputs.update({place: _bytes(storages[view.buffer]) for place, view in views.items()})


def _bytes(storage: torch.UntypedStorage) -> bytes:
    return tensors.to_bytes(tensors.bytes_on(storage))
