"""What a kernel was judged on, and how to make the same conditions again."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

PLAIN_VALUES = (bool, int, float, str, type(None), torch.dtype)
# Switches for the whole process, which model-written code likes to set.
_SWITCHES = (
    (torch.backends.cuda.matmul, "allow_tf32"),
    (torch.backends.cudnn, "allow_tf32"),
    (torch.backends.cudnn, "benchmark"),
)


def signature(value: Any, tensors: list[torch.Tensor]) -> object:
    """All about an argument but its tensors' contents and device. Those tensors are added to `tensors`."""
    kind = type(value)
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        if value.layout is torch.strided and not (value.is_nested or value.is_neg() or value.is_conj()):
            tensors.append(value)
            return value.dtype, value.shape, value.stride()
    elif kind is tuple or kind is list:
        return [signature(item, tensors) for item in value]
    elif kind is dict:
        return {key: signature(item, tensors) for key, item in value.items()}
    elif kind in PLAIN_VALUES:
        return kind, value
    # Equal to nothing, so that an argument of an unknown kind never counts as judged.
    return object()


@dataclass(frozen=True)
class Judgement:
    """A task, and what the evaluator made sure of."""

    # The task's Python: `Model`, `get_inputs` and `get_init_inputs`.
    task: ModuleType
    # "gpu"; "interpreter", which judges at the task's INTERPRETER_SIZES; or "mock", which runs nothing.
    backend: str
    # The relative L2 error that was allowed.
    tolerance: float

    def kernel_class(self) -> type[torch.nn.Module]:
        """Imported only when it is needed, so that a machine without Triton can still run the original."""
        return importlib.import_module(".kernel", __package__).ModelNew

    def init_arguments(self) -> list[Any]:
        """What the judged module was built with."""
        with self._judged_sizes():
            return list(self.task.get_init_inputs())

    def draw_inputs(self, device: torch.device) -> list[Any]:
        """New random arguments for `forward`, of the judged shapes."""
        with self._judged_sizes(), torch.device(device):
            drawn = self.task.get_inputs()
        drawn = [drawn] if isinstance(drawn, torch.Tensor) else list(drawn)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), drawn)

    @cached_property
    def input_signature(self) -> object:
        """The `signature` of the judged arguments of `forward`."""
        # The meta device takes no memory, but not every `get_inputs` can run on it.
        with suppress(Exception), judged_conditions(meta := torch.device("meta")):
            return signature(self.draw_inputs(meta), [])
        with judged_conditions(cpu := torch.device("cpu")):
            return signature(self.draw_inputs(cpu), [])

    @contextmanager
    def _judged_sizes(self) -> Iterator[None]:
        names = vars(self.task)
        sizes = names.get("INTERPRETER_SIZES", {}) if self.backend == "interpreter" else {}
        usual = {name: names[name] for name in sizes if name in names}
        names.update(sizes)
        try:
            yield
        finally:
            names.update(usual)


@contextmanager
def judged_conditions(device: torch.device) -> Iterator[None]:
    """No gradients, and float32 by default. The caller's random numbers and switches stay as they were."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for owner, name in _SWITCHES:
            # torch refuses to read a switch that the program has set through its newer names.
            with suppress(RuntimeError):
                stack.callback(_put_back, owner, name, getattr(owner, name))
        yield


def _put_back(owner: object, name: str, value: bool) -> None:
    with suppress(RuntimeError):
        if getattr(owner, name) != value:
            setattr(owner, name, value)
