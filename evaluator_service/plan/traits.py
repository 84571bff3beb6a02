"""Facts about a module that follow from its plan."""

import math
from collections.abc import Sequence

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import Role, base_name, role_of
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Call, Plan

Kinds = Sequence[pb.InputKind.ValueType]
# Elements that go into one result.
WIDE_REDUCTION = 100_000
_MATMULS = {"linear", "matmul", "mm", "bmm"}


def has_matmul(task: Plan) -> bool:
    """Whether TF32 changes what the reference computes."""
    return any(role_of(op) in (Role.LIBRARY, Role.LAYER) for op in flow.operators_in(task.steady.steps))


def has_attention(task: Plan) -> bool:
    """In one operator, or spelled out as matmuls and a softmax."""
    names = {base_name(op) for op in flow.operators_in(task.steady.steps)}
    return has_matmul(task) and any("attention" in name or "softmax" in name for name in names)


def longest_dot(task: Plan) -> int:
    """The most products that a matmul adds up."""
    matmuls = (op for op in flow.operators_in(task.steady.steps) if base_name(op) in _MATMULS)
    return max((size for op in matmuls for left in op.args[:1] for size in left.tensor.shape[-1:]), default=0)


def input_kinds(task: Plan) -> Kinds:
    """One kind for each trial."""
    multiplies = any(base_name(op) in ("cumprod", "prod") for op in flow.operators_in(task.steady.steps))
    return [
        pb.INPUT_KIND_TASK,
        pb.INPUT_KIND_SIGNED,
        pb.INPUT_KIND_NEAR_UNIT if multiplies else pb.INPUT_KIND_RESCALED,
        pb.INPUT_KIND_SPIKES if _reduces_widely(task) else pb.INPUT_KIND_OUTLIERS,
        pb.INPUT_KIND_POSITION_SCALED,
    ]


def without(kinds: Kinds, unusable: pb.InputKind.ValueType) -> Kinds:
    """The trial stays, on milder inputs."""
    milder = pb.INPUT_KIND_OUTLIERS if unusable == pb.INPUT_KIND_SPIKES else pb.INPUT_KIND_TASK
    return [milder if kind == unusable else kind for kind in kinds]


def _reduces_widely(task: Plan) -> bool:
    """Whether ordinary outliers would average out, and the reduction is the work worth skipping."""
    return not has_matmul(task) and any(
        math.prod(operand.shape) >= WIDE_REDUCTION * math.prod(result.shape)
        for op in flow.operators_in(task.steady.steps)
        if role_of(op) is Role.ARITHMETIC
        for operand in flow.operands(op)
        for result in op.results[:1]
    )


def tuning_feeds_on_itself(plan: Plan, kernels: flow.Kernels) -> bool:
    """Whether an autotuned kernel reads what it writes, so that tuning runs can change the first result."""
    tuned = (step for step in plan.steady.steps if len(step.choice.options) > 1)
    return any(
        view.buffer in flow.stored(launch, kernels)
        for launch in flow.launches_in(tuned)
        for index in kernels[launch.kernel].loaded_parameters
        if (view := flow.memory_of(launch.arguments[index])) is not None
    )


def least_traffic_bytes(task: Plan) -> int:
    """Each input and weight read once, and each output written once."""
    used = set().union(*map(flow.touched, task.steady.steps))
    read = [view for view in (*task.steady.inputs, *(w.view for w in task.weights)) if view.buffer in used]
    return sum({view.buffer: flow.view_bytes(view) for view in (*read, *task.steady.outputs)}.values())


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
