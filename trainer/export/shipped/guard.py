"""Decides, for each call, between the kernel and the original."""

import inspect
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch.autograd import forward_ad

from .check import ALIGNMENT_BYTES, Check, NotJudged
from .judgement import Judgement, judged_conditions, signature
from .state import stamp

# A check changes settings of the whole process for a moment.
_ONE_CHECK_AT_A_TIME = threading.RLock()
# TorchScript is on its way out of torch. Without it, `bool()` says no.
_is_jit_tracing = getattr(getattr(torch, "jit", None), "is_tracing", bool)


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
    _kernel_check: _Prepared | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._init_call = args, kwargs

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The original's result, from the kernel where that is safe."""
        # Compilers trace this method, and get the original.
        if not torch.compiler.is_compiling():
            choice, inputs, device = self._choose_kernel(args, kwargs)
            if not isinstance(choice, str):
                # The kernel's own parameters must not start a graph.
                with _on(device), torch.no_grad() if torch.is_grad_enabled() else nullcontext():
                    return choice(*inputs)
            # An optimiser's step may follow, and some of those write in ways that torch does not count.
            if (
                self._kernel_check
                and torch.is_grad_enabled()
                and any(p.requires_grad for p in self.parameters())
            ):
                self.refresh_kernel()
        return super().forward(*args, **kwargs)

    def why_original(self, *args: Any, **kwargs: Any) -> str | None:
        """Why a call with these arguments would run the original. None if it would run the kernel."""
        choice = self._choose_kernel(args, kwargs)[0]
        return choice if isinstance(choice, str) else None

    def refresh_kernel(self) -> None:
        """Builds and checks the kernel again at the next call. Needed only after writing to a `.data`."""
        self._kernel_check = None

    def _choose_kernel(self, args: Any, kwargs: Any) -> tuple[Callable[..., Any] | str, Any, Any]:
        """The kernel or the reason against it, with the arguments for it and their device."""
        if kwargs:
            args = _positional(self.kernel_judgement.task.Model.forward, args, kwargs)
        inputs: list[torch.Tensor] = []
        if why := self._why_no_kernel(signature(args, inputs), inputs):
            return why, None, None
        device, weights = inputs[0].device, list[torch.Tensor]()
        now = [device, *stamp(self, weights)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*inputs, *weights)):
            return "gradients are needed, and the kernel has no backward pass", None, None
        prepared = self._kernel_check
        if prepared is None or prepared.stamp != now:
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                return "the kernel can't be checked while a CUDA graph is captured", None, None
            with _ONE_CHECK_AT_A_TIME, _on(device):
                self.refresh_kernel()
                prepared = _Prepared(
                    now, self._checked_kernel(args, device), [each.detach() for each in weights]
                )
                self._kernel_check = prepared
        return prepared.choice, args, device

    def _why_no_kernel(self, given: object, inputs: list[torch.Tensor]) -> str | None:
        if self.kernel_judgement.backend == "mock":
            return "only the mock evaluator judged the kernel, and it runs nothing"
        if _is_jit_tracing() or torch._C._are_functorch_transforms_active():
            return "the call is being traced or transformed"
        if forward_ad._current_level >= 0:
            return "forward-mode gradients may be needed"
        if not inputs or given != self.kernel_judgement.input_signature:
            return "the arguments' shapes, strides, dtypes or values are not the judged ones"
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

    def _checked_kernel(self, inputs: Any, device: torch.device) -> Callable[..., Any] | str:
        init = self.kernel_judgement.task.Model.__init__
        try:
            with judged_conditions(device):
                judged = self.kernel_judgement.init_arguments()
                given = _positional(init, *self._init_call, defaults=True)
                if signature(given, []) != signature(_positional(init, judged, {}, defaults=True), []):
                    raise NotJudged("the module was built with other arguments than the judged ones")
                return Check(
                    self.kernel_judgement, self, given[: len(judged)], inputs, device
                ).passed_kernel()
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
        return super().__getstate__() | {"_kernel_check": None}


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
