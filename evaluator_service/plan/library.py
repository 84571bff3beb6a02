"""How much convolution, matmul and attention the `library` policy leaves to torch."""

import math
from collections.abc import Sequence

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import Role, base_name, role_of
from kernel_env.v1.plan_pb2 import Operator, View

_ATTENTION = "scaled_dot_product_attention"
# These take what they add first, and then the two factors.
_ADDING = {"addmm", "addmv", "addbmm", "baddbmm"}
_MATMULS = {"linear", "matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "inner", *_ADDING}


def is_open(task_work: Sequence[Operator]) -> bool:
    """Whether the task has such calls, and other arithmetic that is then left for Triton."""
    roles = {role_of(operator) for operator in task_work}
    return Role.LAYER in roles or (Role.LIBRARY in roles and len(roles) > 1)


def is_within(calls: Sequence[Operator], task_work: Sequence[Operator]) -> bool:
    """A spare matmul could do the task's other arithmetic, so more calls must be its own, cut in pieces."""
    if any(role_of(operator) is Role.LAYER for operator in task_work):
        return True
    own = [operator for operator in task_work if role_of(operator) is Role.LIBRARY]
    own_count = sum(2 if base_name(operator) == _ATTENTION else 1 for operator in own)
    return len(calls) <= own_count or sum(map(_products, calls)) <= sum(map(_products, own))


def dot_length(operator: Operator) -> int:
    """The products that a matmul adds up for each result. 0 for any other operator."""
    name = base_name(operator)
    left = operator.args[name in _ADDING :][:1] if name in _MATMULS else []
    return max((size for value in left for size in value.tensor.shape[-1:]), default=0)


def addend(operator: Operator) -> View | None:
    """What a matmul or convolution adds to its products, such as a bias."""
    name = base_name(operator)
    place = 0 if name in _ADDING else 2 if name == "linear" or "conv" in name else len(operator.args)
    return next(flow.tensors_in(operator.args[place : place + 1]), None)


def _products(operator: Operator) -> int:
    name, shapes = base_name(operator), [view.shape for view in flow.operands(operator)]
    results = sum(math.prod(view.shape) for view in operator.results)
    if length := dot_length(operator):
        return results * length
    if "conv" in name and len(shapes) > 1:
        return (math.prod(shapes[0]) if "transpose" in name else results) * math.prod(shapes[1][1:])
    if name == _ATTENTION and len(shapes) > 1:
        return (math.prod(shapes[0]) + results) * math.prod(shapes[1][-2:-1])
    # Exact for an einsum of two matrices, where m*k times k*n times m*n is the square of m*k*n.
    return math.isqrt(results * math.prod(map(math.prod, shapes[:2])))
