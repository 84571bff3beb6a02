"""What a kernel was judged on, and how to make the same conditions again."""

import importlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

PLAIN_VALUES = (bool, int, float, str, type(None), torch.dtype)
# A check changes the task's globals, and settings of the whole process, for a moment.
ONE_CHECK_AT_A_TIME = threading.RLock()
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
    # What float inputs, parameters and buffers were cast to. None left them as the task makes them.
    precision: torch.dtype | None = None
    # Its gradients were checked too.
    backward: bool = False

    def kernel_class(self) -> type[torch.nn.Module]:
        """Imported only when it is needed, so that a machine without Triton can still run the original."""
        return importlib.import_module(".kernel", __package__).ModelNew

    @cached_property
    def workloads(self) -> list["Workload"]:
        """Each set of sizes that was judged. A task that lists `WORKLOADS` is not judged at its own."""
        names = vars(self.task)
        listed = [*(names.get("WORKLOADS") or [{}]), *names.get("HIDDEN_WORKLOADS", ())]
        if self.backend == "interpreter":
            listed = [{**each, **(names | each).get("INTERPRETER_SIZES", {})} for each in listed]
        return [Workload(self, each) for each in listed]

    def cast(self, value: Any) -> Any:
        """The value with its float tensors in the judged precision. Those of 8 bits stay as they are."""

        def cast_one(tensor: torch.Tensor) -> torch.Tensor:
            is_cast = self.precision and tensor.is_floating_point() and tensor.element_size() > 1
            return tensor.to(self.precision) if is_cast else tensor

        return tree_map_only(torch.Tensor, cast_one, value)

    def cast_weights(self, module: torch.nn.Module) -> torch.nn.Module:
        """Puts the module's parameters and buffers in the judged precision, and gives the module back."""
        for tensor in (*module.parameters(), *module.buffers()) if self.precision else ():
            tensor.data = self.cast(tensor.data)
        return module


@dataclass(frozen=True, eq=False)
class Workload:
    """One set of sizes at which the kernel was judged."""

    judgement: Judgement
    # The task's globals that it replaces.
    sizes: Mapping[str, Any]

    def init_arguments(self) -> list[Any]:
        """What the judged module was built with."""
        with self._in_place() as task:
            return self.judgement.cast(list(task.get_init_inputs()))

    def draw_inputs(self, device: torch.device) -> list[Any]:
        """New random arguments for `forward`, of the judged shapes."""
        with self._in_place() as task, torch.device(device):
            drawn = task.get_inputs()
        drawn = [drawn] if isinstance(drawn, torch.Tensor) else list(drawn)
        return self.judgement.cast(tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), drawn))

    @cached_property
    def input_signature(self) -> object | None:
        """The `signature` of the judged arguments of `forward`. None if draws fail or differ in it."""
        # The meta device takes no memory, but not every `get_inputs` can run on it.
        for device in ("meta", "cpu"):
            with suppress(Exception):
                return self._steady_signature(torch.device(device))
        return None

    def _steady_signature(self, device: torch.device) -> object | None:
        with ONE_CHECK_AT_A_TIME, judged_conditions(device):
            first, second = (signature(self.draw_inputs(device), []) for _ in range(2))
        return first if first == second else None

    @contextmanager
    def _in_place(self) -> Iterator[ModuleType]:
        names = vars(self.judgement.task)
        usual = {name: names[name] for name in self.sizes if name in names}
        names.update(self.sizes)
        try:
            yield self.judgement.task
        finally:
            for name in self.sizes.keys() - usual.keys():
                del names[name]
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
