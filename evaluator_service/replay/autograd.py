"""Runs an operator under torch's autograd, and later its backward pass.

So the backward pass of attention or a norm takes the kernels, and keeps the tensors, that it does in PyTorch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from evaluator_service.replay import tensors
from evaluator_service.replay.memory import Memory
from kernel_env.v1.plan_pb2 import Operator


def forward(
    operator: Operator,
    op: Callable[..., Any],
    arguments: Callable[[], tuple[list[Any], dict[str, Any]]],
    memory: Memory,
) -> Callable[[], list[torch.Tensor]]:
    def call() -> list[torch.Tensor]:
        # Autograd can't keep a tensor that was made in inference mode, so the arguments are made here.
        with torch.inference_mode(False), torch.enable_grad():
            args, kwargs = arguments()
            given = tensors.among(args)
            leaves = [given[place].requires_grad_() for place in operator.differentiated]
            results = tensors.among(memory.call(operator, op, args, kwargs))
            edges = [get_gradient_edge(result) if result.requires_grad else None for result in results]
            memory.graphs[operator.results[0].buffer] = edges, leaves
            return [result.detach() for result in results]

    return call


def backward(operator: Operator, memory: Memory) -> Callable[[], list[torch.Tensor]]:
    def call() -> list[torch.Tensor]:
        edges, leaves = memory.graphs.pop(operator.backward.results[0].buffer, ((), ()))
        if not edges:
            raise RuntimeError(f"the backward pass of {operator.name} comes in another call than its forward")
        with torch.inference_mode(False), torch.autograd.set_multithreading_enabled(False):
            seeded = {
                place: memory.operand(value.tensor, operator)
                for place, value in enumerate(operator.backward.gradients)
                if value.HasField("tensor") and edges[place] is not None
            }
            outputs = [edges[place] for place in seeded]
            return list(torch.autograd.grad(outputs, leaves, list(seeded.values()), materialize_grads=True))

    return call


class _Input(torch.autograd.Function):
    """Makes an input the result of an earlier layer, as in a network, so that it may change in place."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor, holder: list[torch.Tensor]) -> torch.Tensor:
        return holder[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


def track(tensor: torch.Tensor) -> torch.Tensor:
    """Makes an input need a gradient. Returns the leaf whose gradient is that of the input as it is now."""
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        leaf = tensor.detach().requires_grad_()
        _Input.apply(leaf, [tensor])
    return leaf
