"""Decides, for each call, between the kernel and the original."""

import inspect
import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch.autograd import forward_ad

from .check import Check, NotJudged
from .judgement import ONE_CHECK_AT_A_TIME, Judgement, Workload, judged_conditions, signature
from .state import stamp
from .weights import ALIGNMENT_BYTES

# TorchScript is on its way out of torch. Without it, `bool()` says no.
_is_jit_tracing = getattr(getattr(torch, "jit", None), "is_tracing", bool)


class _Use(NamedTuple):
    """A kind of call. Each gets a kernel of its own, as each workload did when it was judged."""

    workload: Workload
    # Whether each input and weight needs a gradient. Empty if none does.
    gradients: tuple[bool, ...]


@dataclass(frozen=True)
class _Prepared:
    """The outcome of a check, which holds for as long as the module's stamp stays the same."""

    stamp: list[object]
    # The kernel, or why the original runs.
    choice: Callable[..., Any] | str
    # Held, so that no later weight can get the address of one that was checked.
    weights: list[torch.Tensor]


class Guard(torch.nn.Module):
    """Goes before the original among a class's bases. The class then is the original, with a fast path."""

    kernel_judgement: ClassVar[Judgement]
    # The places of the workloads that were judged with this module's arguments, once they are known.
    _judged_workloads: list[int] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._init_call = args, kwargs
        self._kernel_checks: dict[_Use, _Prepared] = {}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The original's result, from the kernel where that is safe."""
        # Compilers trace this method, and get the original.
        if not torch.compiler.is_compiling():
            # An optimiser's step may follow, and some of those write in ways that torch does not count.
            if (
                self._kernel_checks
                and torch.is_grad_enabled()
                and any(p.requires_grad for p in self.parameters())
            ):
                self._kernel_checks = {
                    use: kept for use, kept in self._kernel_checks.items() if use.gradients
                }
            choice, inputs, device = self._choose_kernel(args, kwargs)
            if not isinstance(choice, str):
                with _on(device):
                    return choice(*inputs)
        return super().forward(*args, **kwargs)

    def why_original(self, *args: Any, **kwargs: Any) -> str | None:
        """Why a call with these arguments would run the original. None if it would run the kernel."""
        choice = self._choose_kernel(args, kwargs)[0]
        return choice if isinstance(choice, str) else None

    def refresh_kernel(self) -> None:
        """Builds and checks the kernel again at the next call. Needed only after writing to a `.data`."""
        self._kernel_checks = {}

    def _choose_kernel(self, args: Any, kwargs: Any) -> tuple[Callable[..., Any] | str, Any, Any]:
        """The kernel or the reason against it, with the arguments for it and their device."""
        if kwargs:
            args = _positional(self.kernel_judgement.task.Model.forward, args, kwargs)
        inputs: list[torch.Tensor] = []
        given = signature(args, inputs)
        if why := self._why_no_kernel():
            return why, None, None
        workload = self._workload_for(given if inputs else object())
        if isinstance(workload, str):
            return workload, None, None
        if why := self._why_not_on_these(inputs):
            return why, None, None
        device, weights = inputs[0].device, list[torch.Tensor]()
        now, use = [device, *stamp(self, weights, follows_parameters=False)], _Use(workload, ())
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*inputs, *weights)):
            if not self.kernel_judgement.backward:
                return "gradients are needed, and the kernel was judged without a backward pass", None, None
            now = [device, *stamp(self, [], follows_parameters=True)]
            use = _Use(workload, tuple(tensor.requires_grad for tensor in (*inputs, *weights)))
        prepared = self._kernel_checks.get(use)
        if prepared is None or prepared.stamp != now:
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                return "the kernel can't be checked while a CUDA graph is captured", None, None
            with ONE_CHECK_AT_A_TIME, _on(device):
                # Outdated kernels go first, to free their memory.
                prepared = None
                self._kernel_checks = {
                    other: kept
                    for other, kept in self._kernel_checks.items()
                    if kept.stamp == now or bool(other.gradients) != bool(use.gradients)
                }
                prepared = _Prepared(
                    now, self._checked_kernel(use, args, device), [each.detach() for each in weights]
                )
                self._kernel_checks[use] = prepared
        return prepared.choice, args, device

    def _workload_for(self, given: object) -> Workload | str:
        """The workload with this module's arguments and this signature, or why there is none."""
        workloads = self.kernel_judgement.workloads
        if self._judged_workloads is None:
            with ONE_CHECK_AT_A_TIME, judged_conditions(torch.device("cpu")):
                self._judged_workloads = [
                    index for index, each in enumerate(workloads) if self._is_built_as(each)
                ]
        if not self._judged_workloads:
            return "the module was built with other arguments than the judged ones"
        for index in self._judged_workloads:
            if workloads[index].input_signature == given:
                return workloads[index]
        if all(workloads[index].input_signature is None for index in self._judged_workloads):
            return "get_inputs fails here, or its shapes or scalars change with each draw"
        return "the arguments' shapes, strides, dtypes or values are not the judged ones"

    def _is_built_as(self, workload: Workload) -> bool:
        init = self.kernel_judgement.task.Model.__init__
        # The task's code can raise anything, and the original must run all the same.
        with suppress(Exception):
            judged = _positional(init, workload.init_arguments(), {}, defaults=True)
            return signature(self._init_arguments(), []) == signature(judged, [])
        return False

    def _init_arguments(self) -> tuple[Any, ...]:
        return _positional(self.kernel_judgement.task.Model.__init__, *self._init_call, defaults=True)

    def _why_no_kernel(self) -> str | None:
        if self.kernel_judgement.backend == "mock":
            return "only the mock evaluator judged the kernel, and it runs nothing"
        if _is_jit_tracing() or torch._C._are_functorch_transforms_active():
            return "the call is being traced or transformed"
        if forward_ad._current_level >= 0:
            return "forward-mode gradients may be needed"
        return None

    def _why_not_on_these(self, inputs: list[torch.Tensor]) -> str | None:
        device = inputs[0].device
        if device.type != "cuda" and not (device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"):
            return "the inputs are not on a GPU"
        if any(tensor.device != device or tensor.data_ptr() % ALIGNMENT_BYTES for tensor in inputs):
            return "an input is on another device, or is not aligned as a new tensor is"
        if torch.is_autocast_enabled(device.type):
            return "autocast is on"
        if "_is_replica" in vars(self):
            return "DataParallel makes a new module for each call"
        return None

    def _checked_kernel(self, use: _Use, inputs: Any, device: torch.device) -> Callable[..., Any] | str:
        try:
            with judged_conditions(device):
                built = self._init_arguments()[: len(use.workload.init_arguments())]
                return Check(use.workload, self, built, inputs, device).passed_kernel(bool(use.gradients))
        except NotJudged as why:
            return str(why)
        except Exception as error:  # noqa: BLE001 - the kernel's code can raise anything
            why_not = f"the kernel failed its check ({type(error).__name__}: {error})"
            warnings.warn(f"{__package__} runs the original: {why_not}", RuntimeWarning, stacklevel=1)
            return why_not

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.refresh_kernel()
        super()._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        # `to`, `cpu` and the like come here, and should free the kernel's memory too.
        self.refresh_kernel()
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kernel_checks": {}}


def _positional(method: Any, args: Any, kwargs: Any, defaults: bool = False) -> tuple[Any, ...]:
    """A method's arguments in order. Those that can only be named come last, as a dict."""
    bound = inspect.signature(method).bind(None, *args, **kwargs)
    if defaults:
        bound.apply_defaults()
    return (*bound.args[1:], bound.kwargs) if bound.kwargs else bound.args[1:]


def _on(device: torch.device) -> Any:
    """Triton launches on the current GPU, wherever the tensors are."""
    is_elsewhere = device.type == "cuda" and device.index != torch.cuda.current_device()
    return torch.cuda.device(device) if is_elsewhere else nullcontext()
