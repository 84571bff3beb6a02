"""Facts about a task that follow from its plan."""

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import Role, base_name, role_of
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Call, Plan


def has_matmul(task: Plan) -> bool:
    """Whether TF32 changes what the reference computes."""
    return any(role_of(op) in (Role.LIBRARY, Role.LAYER) for op in flow.operators_in(task.steady.steps))


def input_kinds(task: Plan) -> list[pb.InputKind.ValueType]:
    """One kind for each trial."""
    multiplies = any(base_name(op) in ("cumprod", "prod") for op in flow.operators_in(task.steady.steps))
    return [
        pb.INPUT_KIND_TASK,
        pb.INPUT_KIND_SIGNED,
        pb.INPUT_KIND_NEAR_UNIT if multiplies else pb.INPUT_KIND_RESCALED,
        pb.INPUT_KIND_OUTLIERS,
        pb.INPUT_KIND_POSITION_SCALED,
    ]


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
