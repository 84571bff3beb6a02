"""Records under autograd.

Autograd breaks an operator such as attention into parts, and picks other parts for tensors without data than
it would on a GPU. So here such an operator stays one step, and its backward pass is another.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.utils._python_dispatch import _get_current_dispatch_mode
from torch.utils._pytree import tree_flatten, tree_unflatten

from evaluator_service.plan.gradients import DIFFERENTIATED_WHOLE
from evaluator_service.plan.operators import ROLES
from evaluator_service.replay import tensors
from evaluator_service.untrusted.recorder.tape import Tape, unrecorded
from kernel_env.v1.plan_pb2 import Operator, OperatorBackward, PlanStep

# Their backward pass checks for zeros. With no data to check, it would take a far slower way than on a GPU.
_LOOK_AT_DATA = {"cumprod", "prod"}
_ENGINES = {name: getattr(torch.autograd, name) for name in ("grad", "backward")}


class NeedsAutograd(BaseException):
    """A task takes gradients itself, and must be recorded again with autograd on."""


@contextlib.contextmanager
def autograd_mode(is_on: bool) -> Iterator[None]:
    """Either way, gradients are off until the module turns them on."""

    def ask_for_autograd(*args: Any, **kwargs: Any) -> None:
        raise NeedsAutograd("Gradients can't be taken here: the task asks only for a forward pass.")

    for name, engine in _ENGINES.items():
        setattr(torch.autograd, name, engine if is_on else ask_for_autograd)
    # Else `grad` would go through our torch function mode, which is then off for all of the backward pass.
    torch.autograd.has_torch_function = lambda args: False
    try:
        with (
            torch.inference_mode(not is_on),
            torch.no_grad(),
            torch.autograd.set_multithreading_enabled(False),
        ):
            yield
    finally:
        vars(torch.autograd).update(_ENGINES)


@functools.cache
def keep_operators_whole() -> torch.library.Library:
    """For as long as the library lives, which the cache sees to."""
    library = torch.library.Library("aten", "IMPL")
    for name in (name for name, role in ROLES.items() if role in DIFFERENTIATED_WHOLE):
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
            full_name = f"{schema.name}.{schema.overload_name}".rstrip(".")
            if not schema.is_mutable and (name in _LOOK_AT_DATA or _is_composite(full_name)):
                library.impl(full_name, functools.partial(_whole, name, schema.overload_name), "AutogradMeta")
    return library


def _is_composite(full_name: str) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name)
    return torch._C._dispatch_has_kernel(full_name) and has_kernel("CompositeImplicitAutograd")


def _whole(name: str, overload: str, *args: Any, **kwargs: Any) -> Any:
    op = getattr(getattr(torch.ops.aten, name), overload or "default")

    def call() -> Any:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return op(*args, **kwargs)

    with torch._C.DisableTorchFunction():
        given = tensors.among(args)
        if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)):
            return call()
        tape = _get_current_dispatch_mode()
        assert isinstance(tape, Tape)
        step_count = len(tape.steps)
        results, structure = tree_flatten(call())
        if len(tape.steps) == step_count:
            # It gave only a view of an operand, as an einsum that transposes does.
            return op.decompose(*args, **kwargs)
        if not any(result.is_floating_point() or result.is_complex() for result in results):
            return tree_unflatten(results, structure)
        step = tape.steps[-1].operator
        step.differentiated.extend(place for place, tensor in enumerate(given) if tensor.requires_grad)
        leaves = [given[place] for place in step.differentiated]
        return tree_unflatten(list(_WholeStep.apply((tape, step, results), *leaves)), structure)


class _WholeStep(torch.autograd.Function):
    """Ties the results of a step that is already recorded to its operands."""

    @staticmethod
    def forward(ctx: Any, recorded: tuple[Tape, Operator, list[torch.Tensor]], *leaves: torch.Tensor) -> Any:
        ctx.tape, ctx.step, results = recorded
        ctx.leaves = [leaf.detach() for leaf in leaves]
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        tape, forward = ctx.tape, ctx.step
        if all(gradient is None for gradient in gradients):
            return (None,) * (1 + len(ctx.leaves))
        with unrecorded():
            results = [torch.empty_like(leaf) for leaf in ctx.leaves]
            created = [tape.adopt(result.untyped_storage()) for result in results]
        given = [tensors.encode(gradient, tape.view_of) for gradient in gradients]
        step = Operator(
            name=forward.name,
            overload=forward.overload,
            args=forward.args,
            kwargs=forward.kwargs,
            differentiated=forward.differentiated,
            backward=OperatorBackward(results=forward.results, gradients=given),
            results=map(tape.view_of, results),
            created=created,
        )
        tape.add(PlanStep(operator=step))
        return None, *results


def gradients_of(
    seeded: Sequence[tuple[torch.Tensor, torch.Tensor]], leaves: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor | None]:
    """From outputs with their gradients. None for a leaf that no gradient reaches.

    An output that its gradient does not fit is passed over here, and refused with the other wrong outputs.
    """
    fitting = [(a, b) for a, b in seeded if a.requires_grad and (a.shape, a.dtype) == (b.shape, b.dtype)]
    if not (fitting and leaves):
        return [None] * len(leaves)
    outputs, seeds = zip(*fitting, strict=True)
    return torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
