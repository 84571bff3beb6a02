"""Rules on whether Triton did the work, by following the data through a plan."""

import math
from collections.abc import Iterable, Iterator

from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import Role, base_name, role_of
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Operator, Plan, PlanStep, View
from kernel_env.v1.verdict_pb2 import POLICY_ANY, POLICY_LIBRARY, STAGE_FORMAT, Policy

DONE_AGAIN = (
    "{name} is {verb} again on a later call, which would cost far more than the kernel. Define kernels and "
    "autotuners once, at module level, and give them the same constexprs and keys on every call."
)
_MATMULS = {"scaled_dot_product_attention": 2}
_SMALL_INTEGERS = {"int8", "uint8", "int16", "uint16"}
# Models often keep a torch branch for training, or for inputs that the task does not have.
_AS_IT_RUNS = "in training mode on the task's inputs"
_RULES = {
    False: "torch may only allocate, view, copy, cast, fill, pad and concatenate",
    True: "torch may only move data and do convolutions, matmuls and attention",
}


def check_torch_work(plan: Plan, task: Plan, policy: Policy.ValueType, kernels: flow.Kernels | None) -> None:
    """Refuses torch arithmetic on input data. Without kernels it refuses only what is already certain."""
    if not any(flow.launches_in(plan.steady.steps)):
        used = ", ".join(dict.fromkeys(f"torch.{base_name(s.operator)}" for s, _ in _torch_work(plan, None)))
        instead = f" It calls {used} instead." if used else ""
        when = "when it is called again" if any(flow.launches_in(plan.first.steps)) else _AS_IT_RUNS
        raise Rejected(STAGE_FORMAT, f"forward launches no Triton kernel {when}.{instead}")
    if policy == POLICY_ANY:
        return
    for step in plan.steady.steps:
        if step.choice.retuned_configs:
            raise Rejected(STAGE_FORMAT, DONE_AGAIN.format(name="This kernel", verb="tuned"), step.line)
    allowed = _library_calls(task) if policy == POLICY_LIBRARY else 0
    work = list(_torch_work(plan, kernels))
    for step, _ in work:
        if not (allowed and role_of(step.operator) is Role.LIBRARY):
            message = (
                f"torch.{base_name(step.operator)} works on data that depends on the inputs. "
                f"Here {_RULES[allowed > 0]}; do the rest in Triton."
            )
            raise Rejected(STAGE_FORMAT, message, step.line)
    # A spare matmul could do the task's other arithmetic.
    if sum(in_steady for _, in_steady in work) > allowed:
        message = "torch does more convolutions and matmuls than the task has; do the rest in Triton."
        raise Rejected(STAGE_FORMAT, message, work[-1][0].line)


def _library_calls(task: Plan) -> float:
    """How many a candidate may leave to torch: none if the task is nothing else."""
    operators = [step.operator for step, in_steady in _torch_work(task, None) if in_steady]
    roles = {role_of(operator) for operator in operators}
    if Role.LAYER in roles:
        return math.inf
    if roles == {Role.LIBRARY}:
        return 0
    return sum(_MATMULS.get(base_name(op), 1) for op in operators if role_of(op) is Role.LIBRARY)


def check_kernels(plan: Plan, task: Plan, policy: Policy.ValueType, kernels: flow.Kernels) -> list[str]:
    """Applies the whole policy. Returns the narrow floats in use, where the policy lets them by."""
    check_torch_work(plan, task, policy, kernels)
    feeding, _ = flow.needed_for((view.buffer for view in plan.steady.outputs), plan.steady.steps, kernels)
    storing = [kernels[launch.kernel] for launch in flow.launches_in(feeding) if flow.stored(launch, kernels)]
    if not storing:
        raise Rejected(STAGE_FORMAT, "The output does not depend on anything that a Triton kernel stores.")
    if policy == POLICY_LIBRARY and any(_torch_work(plan, kernels)) and not any(k.computes for k in storing):
        raise Rejected(STAGE_FORMAT, "The Triton kernels only copy what torch computed.")

    task_floats = _floats_in_steps(task.steady.steps)
    narrowest = min((FLOAT_BYTES[name] for name in task_floats), default=0)
    used = _floats_in_steps(plan.steady.steps).union(
        *(kernels[launch.kernel].float_types for launch in flow.launches_in(plan.steady.steps))
    )
    narrow = sorted(
        {name for name in used if FLOAT_BYTES[name] < narrowest} | _quantised(plan) - _quantised(task)
    )
    if narrow and policy != POLICY_ANY:
        message = f"It uses {', '.join(narrow)}, but the task computes in {8 * narrowest}-bit floats."
        raise Rejected(STAGE_FORMAT, f"{message} Keep that precision; TF32 in tl.dot is fine.")
    return narrow


def _dtypes_in(steps: Iterable[PlanStep]) -> set[str]:
    return {view.dtype for step in steps for view in flow.views_of(step)}


def _floats_in_steps(steps: Iterable[PlanStep]) -> set[str]:
    return _dtypes_in(steps) & FLOAT_BYTES.keys()


def _quantised(plan: Plan) -> set[str]:
    """Small integer types that torch casts floats to, and the steady call uses: narrow floats in disguise."""
    cast_to = {
        result.dtype
        for operator in flow.operators_in(flow.module_steps(plan))
        if base_name(operator) in ("to", "_to_copy", "copy", "type_as")
        and any(view.dtype in FLOAT_BYTES for view in flow.operands(operator))
        for result in operator.results
    }
    return cast_to & _SMALL_INTEGERS & _dtypes_in(plan.steady.steps)


def _torch_work(plan: Plan, kernels: flow.Kernels | None) -> Iterator[tuple[PlanStep, bool]]:
    """The steps in which torch does more than move input data, and whether each is in the steady call."""
    tainted: set[int] = set()
    for call, in_steady in ((plan.first, False), (plan.steady, True)):
        tainted.update(view.buffer for view in call.inputs)
        for step in flow.leaves(call.steps):
            if step.HasField("launch") and kernels is not None:
                # Whatever its arguments: a kernel can reach all memory, so anything it stores may be input.
                tainted |= flow.stored(step.launch, kernels)
            elif step.HasField("operator") and _reads(step.operator, tainted):
                if not _only_moves(step.operator, tainted):
                    yield step, in_steady
                tainted.update(step.operator.created, step.operator.changed)


def _reads(operator: Operator, buffers: set[int]) -> bool:
    name = base_name(operator)
    takes_only_a_shape = name.endswith("_like") or name.startswith("new_")
    operands = _later_operands(operator) if takes_only_a_shape else flow.operands(operator)
    return any(view.buffer in buffers for view in operands)


def _later_operands(operator: Operator) -> Iterator[View]:
    return flow.tensors_in([*operator.args[1:], *operator.kwargs.values()])


def _only_moves(operator: Operator, tainted: set[int]) -> bool:
    if role_of(operator) is Role.SELECTION:
        return not any(view.buffer in tainted for view in _later_operands(operator))
    return role_of(operator) is Role.MOVEMENT
