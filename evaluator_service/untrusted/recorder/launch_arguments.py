"""Turns the Python arguments of a launch into the parameters of its kernel's IR."""

import operator
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from evaluator_service.rejection import Rejected
from evaluator_service.untrusted.recorder.host_tensors import HostTensors
from evaluator_service.untrusted.recorder.tape import Tape
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import LaunchArgument, View
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, STAGE_RUNTIME

# Hopper is the first with a tensor memory accelerator.
FIRST_WITH_DESCRIPTORS = 90
_ON_CPU = "A kernel is given a tensor that is on the CPU. Make it with `device=`, as in `device=x.device`."


@dataclass(frozen=True)
class Reinterpreted:
    """What `triton.reinterpret` made."""

    view: View
    dtype: Any


@dataclass(frozen=True)
class Address:
    """What `data_ptr()` gave."""

    view: View


@dataclass(frozen=True)
class Element:
    """What `.item()` gave for a scalar parameter."""

    view: View


class LaunchArguments:
    def __init__(self, tape: Tape, host_tensors: HostTensors, gpu: Gpu) -> None:
        self._tape = tape
        self._host_tensors = host_tensors
        self._takes_descriptors = gpu.compute_capability >= FIRST_WITH_DESCRIPTORS

    def flatten(self, kind: Any, value: Any) -> Iterator[LaunchArgument]:
        """The IR's parameters for one Python argument, whose type Triton calls `kind`."""
        if isinstance(kind, tuple):
            for pair in zip(kind, value, strict=True):
                yield from self.flatten(*pair)
        elif kind.startswith("*"):
            yield LaunchArgument(pointer=self._on_gpu(getattr(value, "base", value)))
        elif kind.startswith("tensordesc"):
            yield from self._descriptor(kind, value)
        elif kind[0] in "iu":
            yield self._tape.addresses.argument(operator.index(value))
        elif kind != "constexpr":
            yield self._tape.weight_reads.argument(value)

    def without_tensors(self, value: Any) -> Any:
        """For the interpreter: the argument as it was, with views in place of its tensors."""
        if isinstance(value, TensorWrapper):
            return Reinterpreted(self._tape.view_of(value.base), value.dtype)
        if isinstance(value, torch.Tensor):
            return self._tape.view_of(value)
        if isinstance(value, TensorDescriptor):
            return types.SimpleNamespace(**{**vars(value), "base": self._tape.view_of(value.base)})
        if self._tape.addresses.is_address(value):
            return Address(self._tape.addresses.argument(value).pointer)
        if type(value) is float and (argument := self._tape.weight_reads.argument(value)).HasField("element"):
            return Element(argument.element)
        return tuple(map(self.without_tensors, value)) if type(value) is tuple else value

    def _descriptor(self, kind: str, value: Any) -> Iterator[LaunchArgument]:
        if "im2col" in kind:
            raise Rejected(STAGE_FORMAT, "im2col tensor descriptors are not supported. Use tiled ones.")
        base = self._on_gpu(value.base)
        view = View(
            buffer=base.buffer, dtype=base.dtype, offset=base.offset, shape=value.shape, strides=value.strides
        )
        sizes = [LaunchArgument(integer=number) for number in (*value.shape, *value.strides)]
        # Triton 3.6 has no such setting, and no parameter for it.
        rounding = [value.round_f32_to_tf32] if hasattr(value, "round_f32_to_tf32") else []
        is_nan_padded = value.padding == "nan"
        if self._takes_descriptors:
            yield LaunchArgument(
                tensor_descriptor=view, nan_padding=is_nan_padded, round_to_tf32=any(rounding)
            )
        else:
            # On older cards Triton takes the descriptor apart, and loads through plain pointers.
            yield from (LaunchArgument(pointer=view), *sizes)
            yield from (LaunchArgument(integer=int(flag)) for flag in (is_nan_padded, *rounding))
        yield from sizes

    def _on_gpu(self, tensor: torch.Tensor) -> View:
        if tensor in self._host_tensors:
            raise Rejected(STAGE_RUNTIME, _ON_CPU)
        return self._tape.view_of(tensor)
