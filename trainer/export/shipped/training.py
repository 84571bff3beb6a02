"""Checks and calls a kernel that was judged with its backward pass.

Such a kernel is given the module's own parameters. So their gradients arrive where an optimiser looks for
them, and a step needs no new check.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .compare import copied, tensors_in
from .weights import ALIGNMENT_BYTES, is_alike, named_tensors, point_at


def tie(kernel: torch.nn.Module, names: Mapping[str, str], module: torch.nn.Module) -> None:
    """Makes the kernel use the module's tensors. `names` gives the module's name for each of the kernel's."""
    own, theirs = named_tensors(kernel), named_tensors(module)
    parameters = {}
    for target, source in ((own[name], theirs[source]) for name, source in names.items()):
        if is_alike(target, source):
            if isinstance(target, torch.nn.Parameter) and isinstance(source, torch.nn.Parameter):
                parameters[id(target)] = source
            else:
                point_at(target, source)
    for layer in kernel.modules():
        layer._parameters.update({name: parameters.get(id(p), p) for name, p in layer._parameters.items()})


def change_parameters(*modules: torch.nn.Module) -> None:
    """Moves the parameters of equal modules alike, through `.data` as some optimisers do."""
    for equals in zip(*(module.parameters() for module in modules), strict=True):
        if (old := equals[0].data).is_floating_point() and old.element_size() > 1:
            new = old * (1 + torch.randn_like(old) / 4) + old.abs().mean() / 64 + 1e-3
            for parameter in equals:
                parameter.data.copy_(new)


@dataclass(frozen=True)
class Call:
    """A forward pass on copies of some arguments, whose backward pass is still to come."""

    inputs: list[Any]
    outputs: Any
    # The inputs and parameters that need a gradient.
    leaves: list[torch.Tensor]

    @classmethod
    def of(
        cls, forward: Callable[..., Any], module: torch.nn.Module, inputs: Sequence[Any], like: Sequence[Any]
    ) -> "Call":
        """An input needs a gradient if the one at its place in `like` does."""
        given = copied(list(inputs))
        pairs = zip(tensors_in(given), tensors_in(like), strict=True)
        leaves = [tensor.requires_grad_() for tensor, model in pairs if model.requires_grad]
        # These hooks take the place of the caller's, such as those of activation checkpointing.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved):
            outputs = forward(*given)
        return cls(given, outputs, leaves + [each for each in module.parameters() if each.requires_grad])

    def random_seeds(self) -> list[torch.Tensor | None]:
        """A gradient for each output that takes one."""
        return [
            torch.randn(each.shape, device=each.device).to(each.dtype) if each.requires_grad else None
            for each in tensors_in(self.outputs)
        ]

    def gradients(self, seeds: Sequence[torch.Tensor | None]) -> list[torch.Tensor]:
        """Of the leaves. It may be called again."""
        pairs = zip(tensors_in(self.outputs), seeds, strict=True)
        seeded = [(output, seed) for output, seed in pairs if seed is not None and output.requires_grad]
        if not seeded:
            return [torch.zeros_like(leaf) for leaf in self.leaves]
        outputs, given = zip(*seeded, strict=True)
        return list(
            torch.autograd.grad(outputs, self.leaves, given, retain_graph=True, materialize_grads=True)
        )


def with_judged_gradients(kernel: torch.nn.Module, copies: bool) -> Callable[..., Any]:
    """The kernel, whose backward pass gets only gradients laid out as the judged ones, or their `copies`."""

    def guarded(output: torch.Tensor) -> torch.Tensor:
        return _JudgedGradient.apply(output, copies) if output.requires_grad else output

    return lambda *inputs: tree_map_only(torch.Tensor, guarded, kernel(*inputs))


class _JudgedGradient(torch.autograd.Function):
    """`y.sum().backward()`, for one, gives a gradient with strides of 0, which a kernel would read past."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, copies: bool) -> torch.Tensor:
        ctx.copies = copies
        # Not the tensor itself, which the caller could then not change in place.
        return output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"the kernel of {__package__} has no second derivative: for create_graph=True, "
                "call original.Model.forward(model, ...) in place of model(...)"
            )
        if ctx.copies or not gradient.is_contiguous() or gradient.data_ptr() % ALIGNMENT_BYTES:
            gradient = gradient.clone(memory_format=torch.contiguous_format)
        return gradient, None
