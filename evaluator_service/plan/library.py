"""How much convolution, matmul and attention the `library` policy leaves to torch."""

from collections.abc import Sequence

from evaluator_service.plan import products
from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import Role, base_name, role_of
from kernel_env.v1.plan_pb2 import Operator, View


def is_open(task_work: Sequence[Operator]) -> bool:
    """Whether the task has such calls, and other arithmetic that is then left for Triton."""
    roles = {role_of(operator) for operator in task_work}
    return Role.LAYER in roles or (Role.LIBRARY in roles and len(roles) > 1)


def is_within(calls: Sequence[Operator], task_work: Sequence[Operator]) -> bool:
    """A spare matmul could do the task's other arithmetic, so more calls must be its own, cut in pieces."""
    if any(role_of(operator) is Role.LAYER for operator in task_work):
        return True
    own = [operator for operator in task_work if role_of(operator) is Role.LIBRARY]
    return any(sum(map(size, calls)) <= sum(map(size, own)) for size in (products.matmuls_in, products.of))


def addend(operator: Operator) -> View | None:
    """What a matmul or convolution adds to its products, such as a bias."""
    name = base_name(operator)
    has_bias = name == "linear" or ("conv" in name and not products.is_backward(operator))
    place = 0 if name in products.ADDING else 2 if has_bias else len(operator.args)
    return next(flow.tensors_in(operator.args[place : place + 1]), None)
