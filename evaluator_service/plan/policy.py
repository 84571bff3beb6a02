"""Rules on whether Triton did the work, by following the data through a plan."""

import math
from collections.abc import Iterable, Iterator, Sequence

from evaluator_service.plan import effects, gradients, library, precision, readable
from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import Role, base_name, multiplies_matrices, role_of, takes_only_a_shape
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Operator, Plan, PlanStep, View
from kernel_env.v1.verdict_pb2 import POLICY_ANY, POLICY_LIBRARY, STAGE_FORMAT, Policy

DONE_AGAIN = (
    "{name} is {verb} again on a later call, which would cost far more than the kernel. Define kernels and "
    "autotuners once, at module level, and give them the same constexprs and keys on every call."
)
# Torch may finish a job, as in `partials.sum() / n`, on this much data in all, as a share of the
# task's data.
TINY_SHARE = 1 / 64
# A kernel leaves a weight's gradient in parts, a few for each multiprocessor, and torch may add them.
MAX_PARTIAL_GRADIENTS = 1024
# Enough for tables of shapes and pointers. Host time is not measured, so more would be free work.
FREE_UPLOAD_BYTES = 16 << 10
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
    if plan.steady.uploaded_bytes > task.steady.uploaded_bytes + FREE_UPLOAD_BYTES:
        raise Rejected(
            STAGE_FORMAT,
            f"Every call makes {plan.steady.uploaded_bytes:,} bytes on the CPU and copies them to the GPU. "
            "Make them once and keep them on the GPU, or compute them there.",
        )
    if policy == POLICY_ANY:
        return
    for step in plan.steady.steps:
        if step.choice.retuned_configs:
            raise Rejected(STAGE_FORMAT, DONE_AGAIN.format(name="This kernel", verb="tuned"), step.line)
    task_work = [step.operator for step, in_steady in _torch_work(task, None) if in_steady]
    has_library = policy == POLICY_LIBRARY and library.is_open(task_work)
    tiny = int(TINY_SHARE * _data_elements(task, task_work))
    gradient_sums = _sums_of_partial_gradients(plan, task, kernels)
    calls: list[PlanStep] = []
    finished = {False: 0, True: 0}
    for step, in_steady in _torch_work(plan, kernels, task.pins.inputs):
        if has_library and role_of(step.operator) is Role.LIBRARY:
            calls += [step] * in_steady
            continue
        if not gradient_sums.isdisjoint(step.operator.created):
            continue
        finished[in_steady] += _largest_tensor(step)
        if finished[in_steady] > tiny or multiplies_matrices(step.operator):
            message = (
                f"torch.{base_name(step.operator)} works on data that depends on the inputs. Here "
                f"{_RULES[has_library]}, and finish on {tiny:,} elements in all; do the rest in Triton."
            )
            raise Rejected(STAGE_FORMAT, message, step.line)
    if not library.is_within([step.operator for step in calls], task_work):
        message = "torch does more convolutions and matmuls than the task has; do the rest in Triton."
        raise Rejected(STAGE_FORMAT, message, calls[-1].line)


def check_kernels(plan: Plan, task: Plan, policy: Policy.ValueType, kernels: flow.Kernels) -> list[str]:
    """Applies the whole policy. Returns the narrow types in use, where the policy lets them by."""
    check_torch_work(plan, task, policy, kernels)
    feeding, _ = flow.needed_for(_result_buffers(plan, task), plan.steady.steps, kernels)
    storing = [launch for launch in flow.launches_in(feeding) if flow.stored(launch, kernels)]
    if not storing:
        raise Rejected(STAGE_FORMAT, "The output does not depend on anything that a Triton kernel stores.")
    narrow = precision.narrow_types(plan, task, kernels)
    if policy == POLICY_ANY:
        return narrow

    if any(_torch_work(plan, kernels, task.pins.inputs)):
        from_inputs = flow.dependent_on_inputs(plan.steady, kernels)
        on_inputs = (launch for launch in storing if flow.loaded(launch, kernels) & from_inputs)
        if not any(kernels[launch.kernel].computes for launch in on_inputs):
            raise Rejected(
                STAGE_FORMAT, "torch does all the arithmetic; the Triton kernels only copy or fill."
            )
    if narrow:
        message = f"It uses {', '.join(narrow)} where the task computes in wider floats."
        raise Rejected(STAGE_FORMAT, f"{message} Keep the task's precision; TF32 in tl.dot is fine.")
    return []


def launches_may_be_idle(plan: Plan, policy: Policy.ValueType) -> bool:
    """Whether torch alone would fill every output. Only running it that way shows what the kernels add."""
    if policy == POLICY_ANY:
        return False
    remaining = steps_without_launches(plan)
    filled = flow.written_by((step for step in remaining if step.HasField("operator")), None)
    # A gradient may be one that backward was given.
    handed_on = {view.buffer for view in plan.steady.outputs[gradients.forward_count(plan) :]}
    filled |= handed_on & {view.buffer for view in plan.steady.inputs}
    unmade = flow.created_by(plan.steady.steps) - flow.created_by(remaining)
    makes_its_state = unmade.isdisjoint(kept.view.buffer for kept in plan.steady.kept)
    return makes_its_state and all(view.buffer in filled for view in plan.steady.outputs)


def steps_without_launches(plan: Plan) -> list[PlanStep]:
    """Also without the operators that read what only a launch would have written."""
    empty: set[int] = set()
    missing: set[int] = set()
    kept = []
    for step in plan.steady.steps:
        touched = flow.touched(step)
        if step.HasField("allocate"):
            empty.add(step.allocate)
        elif not step.HasField("operator"):
            missing |= flow.created(step)
            continue
        elif _reads(step.operator, (touched & empty) - set(step.operator.changed)) or missing & touched:
            missing.update(step.operator.created)
            continue
        empty.difference_update(step.operator.changed)
        kept.append(step)
    return kept


def _result_buffers(plan: Plan, task: Plan) -> set[int]:
    """Where the outputs are, and the task's effects."""
    names = {effect.name for effect in effects.effects_of(task, with_statistics=False)}
    places = [view for name, view in effects.named_tensors(plan) if name in names]
    return {view.buffer for view in (*plan.steady.outputs, *places)}


def _data_elements(task: Plan, task_work: Sequence[Operator]) -> int:
    """The size of its largest input, output or product. Weights and broadcasts would make anything tiny."""
    products = (view for op in task_work if role_of(op) is Role.LIBRARY for view in op.results)
    return max(math.prod(view.shape) for view in (*task.steady.inputs, *task.steady.outputs, *products))


def _sums_of_partial_gradients(plan: Plan, task: Plan, kernels: flow.Kernels | None) -> set[int]:
    """The buffers in which a backward pass adds up the parts that a kernel has left for a weight."""
    weight_sizes = {math.prod(task.weights[index].view.shape) for index in task.backward.weights}
    sums: set[int] = set()
    for call in (plan.first, plan.steady) if weight_sizes else ():
        stored = set().union(*(flow.stored(launch, kernels) for launch in flow.launches_in(call.steps)))
        parts = flow.following(stored, call.steps, kernels)
        for op in flow.operators_in(call.steps):
            if base_name(op) == "sum" and op.results and op.args and op.args[0].tensor.buffer in parts:
                size = math.prod(op.results[0].shape)
                if (
                    size in weight_sizes
                    and math.prod(op.args[0].tensor.shape) <= MAX_PARTIAL_GRADIENTS * size
                ):
                    sums.update(op.created)
    return sums - flow.created_by(plan.steady.steps[: plan.backward.forward_steps])


def _largest_tensor(step: PlanStep) -> int:
    return max((math.prod(view.shape) for view in flow.views_of(step)), default=0)


def _torch_work(
    plan: Plan, kernels: flow.Kernels | None, read: Iterable[int] = ()
) -> Iterator[tuple[PlanStep, bool]]:
    """The steps in which torch does more than move input data, and whether each is in the steady call.

    `read` are the places of the inputs that Python reads. Working out other small integers from those is like
    arithmetic on shapes, and does not count.
    """
    tainted: set[int] = set()
    # The part of it that the host can't know.
    unseen: set[int] = set()
    for call, in_steady in ((plan.first, False), (plan.steady, True)):
        tainted.update(view.buffer for view in call.inputs)
        unseen |= {view.buffer for view in call.inputs} - {call.inputs[place].buffer for place in read}
        for step in flow.leaves(call.steps):
            if step.HasField("launch") and kernels is not None:
                # Whatever its arguments: a kernel can reach all memory, so anything it stores may be input.
                tainted |= (stored := flow.stored(step.launch, kernels))
                unseen |= stored
            elif step.HasField("operator") and _reads(step.operator, tainted):
                written = {*step.operator.created, *step.operator.changed}
                if _reads(step.operator, unseen) or not all(
                    map(readable.is_small_integer, flow.views_of(step))
                ):
                    unseen |= written
                    if not _only_moves(step.operator, tainted):
                        yield step, in_steady
                tainted |= written


def _reads(operator: Operator, buffers: set[int]) -> bool:
    operands = _later_operands(operator) if takes_only_a_shape(operator) else flow.operands(operator)
    return any(view.buffer in buffers for view in operands)


def _later_operands(operator: Operator) -> Iterator[View]:
    return flow.tensors_in([*operator.args[1:], *operator.kwargs.values()])


def _only_moves(operator: Operator, tainted: set[int]) -> bool:
    if role_of(operator) is Role.SELECTION:
        return not any(view.buffer in tainted for view in _later_operands(operator))
    return role_of(operator) is Role.MOVEMENT
