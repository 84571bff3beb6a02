"""Facts about a module that follow from its plan."""

import math

from evaluator_service.plan import products
from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import (
    CASTS,
    COMPARISONS,
    ORDERINGS,
    ROUNDINGS,
    Role,
    base_name,
    is_random,
    multiplies_matrices,
    role_of,
)
from kernel_env.v1.plan_pb2 import Call, Operator, Plan, View

# Elements that go into one result.
WIDE_REDUCTION = 100_000
LARGE_FILL = 1e4


def has_matmul(task: Plan) -> bool:
    """Whether TF32 changes what the reference computes."""
    return any(map(multiplies_matrices, flow.operators_in(task.steady.steps)))


def calls_any(task: Plan, names: set[str]) -> bool:
    return any(base_name(op) in names for op in flow.operators_in(task.steady.steps))


def has_attention(task: Plan) -> bool:
    """In one operator, or spelled out as matmuls and a softmax."""
    names = {base_name(op) for op in flow.operators_in(task.steady.steps)}
    return has_matmul(task) and any("attention" in name or "softmax" in name for name in names)


def longest_dot(task: Plan) -> int:
    """The most products that a matmul adds up."""
    return max(map(products.dot_length, flow.operators_in(task.steady.steps)), default=0)


def takes_products(task: Plan) -> bool:
    return calls_any(task, {"cumprod", "prod"})


def widest_reduction(task: Plan) -> int:
    """The most elements that go into one result, matmuls aside."""
    ratios = (
        math.prod(operand.shape) // max(math.prod(result.shape), 1)
        for op in flow.operators_in(task.steady.steps)
        if role_of(op) is Role.ARITHMETIC
        for operand in flow.operands(op)
        for result in op.results[:1]
    )
    return max(ratios, default=1)


def averages_outliers_away(task: Plan) -> bool:
    """Whether ordinary outliers would be lost in a reduction that is the work worth skipping."""
    return not has_matmul(task) and widest_reduction(task) >= WIDE_REDUCTION


def takes_one_extreme(task: Plan) -> bool:
    """Whether it takes the largest or the smallest of a whole tensor."""
    return any(
        base_name(op) in ("max", "min", "amax", "amin", "aminmax", "argmax", "argmin")
        and all(math.prod(result.shape) == 1 for result in op.results)
        for op in flow.operators_in(task.steady.steps)
    )


def random_draws(task: Plan) -> set[int]:
    """The buffers that `get_inputs` fills with random numbers."""
    draws = filter(is_random, flow.operators_in(task.draw.steps))
    return {view.buffer for op in draws for view in op.results}


def drawn_inputs(task: Plan) -> set[int]:
    """The buffers of the steady call's inputs that differ from one draw to the next."""
    drawn = flow.following(random_draws(task), task.draw.steps, None)
    pairs = zip(task.draw.outputs, task.steady.inputs, strict=True)
    return {given.buffer for made, given in pairs if made.buffer in drawn}


def large_fills(task: Plan) -> dict[int, float]:
    """By the place of the output: a huge constant, such as -1e9, that a mask writes into it."""
    fills = {
        view.buffer: float(number)
        for op in flow.operators_in(task.steady.steps)
        if base_name(op) in ("masked_fill", "where")
        for number in (value.real or value.integer for value in op.args)
        for view in op.results
        if LARGE_FILL <= abs(number) < math.inf and FLOAT_BYTES.get(view.dtype, 0) > 1
    }
    outputs = enumerate(task.steady.outputs)
    return {place: fills[view.buffer] for place, view in outputs if view.buffer in fills}


def has_batch(task: Plan, output: View) -> bool:
    """Whether the output's rows are one function of the inputs' rows, and so differ only as those do."""
    size = output.shape[0] if output.shape else 1
    if size < 2 or not any(view.shape[:1] == [size] for view in task.steady.inputs):
        return False
    varying = flow.following(drawn_inputs(task), task.steady.steps, None)
    for op in flow.operators_in(task.steady.steps):
        operands = list(flow.operands(op))
        if varying.isdisjoint(view.buffer for view in operands):
            continue
        # A weight that gives each row something of its own. The last factor of a matmul never does.
        for view in operands[:1] if multiplies_matrices(op) else operands:
            lines_up = any(len(view.shape) == len(result.shape) for result in op.results)
            if view.buffer not in varying and lines_up and view.shape[:1] == [size]:
                return False
    return True


def jumps(operator: Operator) -> bool:
    """Whether the least change in its first operand can change its result by a whole step."""
    name, source = base_name(operator), next(flow.operands(operator), None)
    if source is None or not operator.results:
        return False
    result = operator.results[-1].dtype
    if name in ORDERINGS:
        return result == "int64" and (len(operator.results) == 2 or name.startswith("arg"))
    is_quantising = name in CASTS and result != "bool" and FLOAT_BYTES.get(result, 1) == 1
    return FLOAT_BYTES.get(source.dtype, 0) > 1 and (name in ROUNDINGS | COMPARISONS or is_quantising)


def has_jumps(task: Plan) -> bool:
    """Whether the task may have several right answers that are far apart, as after a tie."""
    varying = flow.dependent_on_inputs(task.steady, None)
    used = {view.buffer for view in task.steady.outputs}
    used.update(view.buffer for op in flow.operators_in(task.steady.steps) for view in flow.operands(op))
    used &= varying
    return any(jumps(op) and op.results[-1].buffer in used for op in flow.operators_in(task.steady.steps))


def tuning_feeds_on_itself(plan: Plan, kernels: flow.Kernels) -> bool:
    """Whether an autotuned kernel reads what it writes, so that tuning runs can change the first result."""
    tuned = flow.launches_in(step for step in plan.steady.steps if len(step.choice.options) > 1)
    return any(flow.stored(launch, kernels) & flow.loaded(launch, kernels) for launch in tuned)


def retuned_configs(plan: Plan) -> int:
    """How many configs a candidate tries again in every call."""
    return sum(step.choice.retuned_configs for step in plan.steady.steps)


def peak_bytes(plan: Plan, call: Call) -> int:
    """The most memory that a call holds at once, with its inputs and the weights."""
    held = {view.buffer for view in (*call.inputs, *(weight.view for weight in plan.weights))}
    held |= {view.buffer for view in call.outputs}
    peak = current = sum(plan.buffers[index].size_bytes for index in held)
    for step in reversed(call.steps):
        appearing = flow.touched(step) - held
        held |= appearing
        current += sum(plan.buffers[index].size_bytes for index in appearing)
        peak = max(peak, current)
        current -= sum(plan.buffers[index].size_bytes for index in flow.created(step))
    return peak


def needed_bytes(task: Plan) -> int:
    """The task's own peak, and the candidate's outputs, which are kept while the reference runs."""
    kept = sum(task.buffers[index].size_bytes for index in {view.buffer for view in task.steady.outputs})
    calls = (Call(steps=task.init), task.draw, task.first, task.steady)
    return kept + max(peak_bytes(task, call) for call in calls)
