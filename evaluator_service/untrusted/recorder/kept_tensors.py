"""Finds the tensors that a module keeps: its weights, and whatever else it has a name for."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from evaluator_service.replay import tensors
from evaluator_service.untrusted.recorder.tape import Tape
from kernel_env.v1.plan_pb2 import View, Weight


class KeptTensors:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._registered: list[View] = []
        self._found: dict[bytes, Weight] = {}
        # By the tensor's id: where it lay when it was found, which a later cast does not change.
        self._places: dict[int, tuple[torch.Tensor, View]] = {}

    def note_parameter(self, parameter: torch.Tensor) -> None:
        """As it is registered, since `__init__` may drop it again and keep a copy."""
        self._registered.append(self._tape.view_of(parameter))

    def note_module(self, model: torch.nn.Module, init_arguments: Sequence[Any]) -> None:
        """When `__init__` has ended."""
        given = tensors.among(init_arguments)
        for place, tensor in enumerate(given):
            self._note(f"init argument {place}", tensor, Weight.HOLDER_INIT_ARGUMENT)
        for name, tensor, holder in named_tensors(model):
            self._note(name, tensor, holder)
        for view in self._registered:
            self._found.setdefault(
                view.SerializeToString(), Weight(view=view, holder=Weight.HOLDER_PARAMETER)
            )

    def note_built(self, model: torch.nn.Module, lazy: Sequence[torch.Tensor]) -> None:
        """When a first call has built these tensors of lazy layers.

        Their statistics can only be as that call made them, so they are no buffers for the judge to vary.
        """
        built = set(map(id, lazy))
        for name, tensor, holder in named_tensors(model):
            if id(tensor) in built:
                self._note(
                    name, tensor, Weight.HOLDER_ATTRIBUTE if holder == Weight.HOLDER_BUFFER else holder
                )

    def weights(self) -> list[Weight]:
        """In order of creation, and without a second view of a whole weight, such as its transpose.

        Of two such views the one in the buffer's own order stays: that is the one that was initialised.
        """
        kept: dict[tuple[int, int], Weight] = {}
        for weight in sorted(self._found.values(), key=lambda weight: not _is_row_major(weight.view)):
            kept.setdefault((weight.view.buffer, weight.view.offset), weight)
        return [kept[key] for key in sorted(kept)]

    def now(self, model: torch.nn.Module) -> Iterator[Weight]:
        for name, tensor, holder in named_tensors(model):
            yield Weight(name=name, view=self._tape.view_of(tensor), holder=holder)

    def by_weight(
        self, parameters: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor | None]
    ) -> dict[int, torch.Tensor]:
        """The parameters' gradients, by each one's place in `weights`, and in the shape that it has there."""
        weights = self.weights()
        indices = {(weight.view.buffer, weight.view.offset): index for index, weight in enumerate(weights)}
        found: dict[int, torch.Tensor] = {}
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None and id(parameter) in self._places:
                view = self._places[id(parameter)][1]
                weight = weights[index := indices[view.buffer, view.offset]].view
                if weight != view:
                    in_memory = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
                    gradient = gradient.permute(in_memory).reshape(tuple(weight.shape))
                found.setdefault(index, gradient)
        return dict(sorted(found.items()))

    def _note(self, name: str, tensor: torch.Tensor, holder: Weight.Holder.ValueType) -> None:
        view = self._tape.view_of(tensor)
        self._places[id(tensor)] = tensor, view
        self._found.setdefault(view.SerializeToString(), Weight(name=name, view=view, holder=holder))


def named_tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor, Weight.Holder.ValueType]]:
    """Without those of lazy layers that are not built yet."""
    attributes = [
        (f"{prefix}.{name}".lstrip("."), value)
        for prefix, owner in model.named_modules()
        for name, value in vars(owner).items()
        if isinstance(value, torch.Tensor)
    ]
    for holder, named in (
        (Weight.HOLDER_PARAMETER, model.named_parameters()),
        (Weight.HOLDER_BUFFER, model.named_buffers()),
        (Weight.HOLDER_ATTRIBUTE, attributes),
    ):
        yield from ((name, tensor, holder) for name, tensor in named if not is_lazy(tensor))


def _is_row_major(view: View) -> bool:
    strides = [stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]
    return strides == sorted(strides, reverse=True)
