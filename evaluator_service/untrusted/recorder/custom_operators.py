"""Stands in for `torch.library`'s custom operators, so that the launches inside them are recorded."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from evaluator_service.untrusted.loading import SOURCE_NAME


class _Operator:
    """A plain function, with the backward pass that is registered for it."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.default = self
        self._function = function
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None
        namespace, _, short_name = name.partition("::")
        setattr(getattr(torch.ops, namespace), short_name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._backward is None or not torch.is_grad_enabled():
            return self._function(*args, **kwargs)
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._function(*inputs, **bound.kwargs)
            if self._setup_context:
                by_keyword = {"keyword_only_inputs": bound.kwargs} if bound.kwargs else {}
                self._setup_context(ctx=ctx, inputs=inputs, output=output, **by_keyword)
            return output

        passes = {"forward": staticmethod(forward), "backward": staticmethod(self._backward)}
        function: Any = type("CustomOperator", (torch.autograd.Function,), passes)
        return function.apply(*bound.args)

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        self._backward, self._setup_context = backward, setup_context

    def register_fake(self, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        """A recording has no use for it."""
        return lambda function: function

    register_kernel = register_vmap = register_fake


def _define(name: str, function: Any = None, /, **_: Any) -> Any:
    return functools.partial(_Operator, name) if function is None else _Operator(name, function)


def _register(method: str, operator: Any, /, *args: Any, lib: object = None, **kwargs: Any) -> Any:
    if isinstance(operator, str):
        operator = functools.reduce(getattr, operator.split("::"), torch.ops)
    return getattr(operator, method)(*args, **kwargs)


def _unless_torch_calls(name: str, stand_in: Callable[..., Any]) -> Callable[..., Any]:
    """A part of torch that the module imports defines operators too, and needs real ones."""
    original = getattr(torch.library, name)

    def either(*args: Any, **kwargs: Any) -> Any:
        is_recorded = sys._getframe(1).f_code.co_filename == SOURCE_NAME
        return (stand_in if is_recorded else original)(*args, **kwargs)

    return either


# By their names in `torch.library`.
STAND_INS = {name: _unless_torch_calls(name, _define) for name in ("custom_op", "triton_op")} | {
    name: _unless_torch_calls(name, functools.partial(_register, name))
    for name in ("register_autograd", "register_fake")
}
