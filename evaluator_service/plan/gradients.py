"""What the backward pass adds to a plan: gradients as further inputs, and as further outputs."""

from collections.abc import Sequence

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import Role, base_name, takes_only_a_shape
from evaluator_service.plan.weights import Binding
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Plan, PlanStep, View
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS

# The roles of the operators whose backward pass may be one step.
DIFFERENTIATED_WHOLE = (Role.LIBRARY, Role.LAYER, Role.ARITHMETIC)
# Their slope jumps at some value, or where two values are equal.
_KINKED = (
    *("relu", "selu", "hard", "threshold", "shrink", "clamp", "clip", "abs", "l1_loss", "margin", "hinge"),
    *("max", "min", "topk", "sort", "median", "kthvalue", "quantile", "grid_sampler"),
)
_USE_A_FUNCTION = "Launch the kernels from a torch.autograd.Function whose backward returns it."
_STALE = (
    "This uses a tensor that was made from a parameter before this call. Training changes the parameters "
    "between calls, so read them, or make it again, in every call."
)


def forward_count(plan: Plan) -> int:
    """How many of the steady call's outputs `forward` returns. The rest are gradients."""
    return len(plan.steady.outputs) - len(plan.backward.inputs) - len(plan.backward.weights)


def forward_inputs(task: Plan) -> Sequence[View]:
    """The steady call's inputs, without the gradients that its backward pass starts from."""
    return task.steady.inputs[: len(task.steady.inputs) - len(task.backward.seeded_outputs)]


def given_gradients(plan: Plan, task: Plan) -> set[int]:
    """The buffers in which a candidate's backward pass gets the gradients of its outputs."""
    return {view.buffer for view in plan.steady.inputs[len(forward_inputs(task)) :]}


def drawn_floats(task: Plan) -> list[int]:
    """The places of the inputs that can have a gradient. A fixed mask or table has none."""
    drawn = flow.following(traits.random_draws(task), task.draw.steps, None)
    inputs = enumerate(task.draw.outputs)
    return [place for place, view in inputs if view.buffer in drawn and FLOAT_BYTES.get(view.dtype, 0) > 1]


def names_of(task: Plan) -> list[str]:
    """Of the inputs and weights that have a gradient."""
    inputs = [f"input {place}" for place in task.backward.inputs]
    return inputs + [task.weights[index].name for index in task.backward.weights]


def output_name(task: Plan, index: int) -> str:
    """To begin a sentence with."""
    returned = forward_count(task)
    if index >= returned:
        return f"The gradient of {names_of(task)[index - returned]}"
    return f"Output {index}" if returned > 1 else "The output"


def has_kinks(task: Plan) -> bool:
    """Whether rounding a computed value the other way can change a gradient by a whole step."""
    forward = task.steady.steps[: task.backward.forward_steps]
    computed = flow.created_by(forward)
    return any(
        any(part in base_name(op).replace("softmax", "").replace("softmin", "") for part in _KINKED)
        and any(view.buffer in computed for view in flow.operands(op))
        for op in flow.operators_in(forward)
    )


def check_passes(plan: Plan, task: Plan, kernels: flow.Kernels) -> None:
    """A caller makes the gradients from the outputs, so neither pass can do the other's work."""
    if not task.HasField("backward"):
        return
    steps, split = plan.steady.steps, plan.backward.forward_steps
    given = given_gradients(plan, task)
    outputs = {view.buffer for view in plan.steady.outputs[: forward_count(plan)]}
    for step in steps[:split]:
        if given & flow.touched(step):
            raise Rejected(STAGE_CORRECTNESS, "forward uses the gradient of its own output.", step.line)
    for step in steps[split:]:
        if outputs & flow.written(step, kernels):
            message = "backward writes to an output of forward, which the caller may still need."
            raise Rejected(STAGE_CORRECTNESS, message, step.line)
    for place in task.backward.inputs:
        if place not in plan.backward.inputs:
            raise Rejected(STAGE_CORRECTNESS, f"No gradient reaches input {place}. {_USE_A_FUNCTION}")
    if (stale := _steps_on_old_weights(plan, kernels)) and not _steps_on_old_weights(task, None):
        raise Rejected(STAGE_CORRECTNESS, _STALE, stale[0].line)


def _steps_on_old_weights(plan: Plan, kernels: flow.Kernels | None) -> list[PlanStep]:
    """The steady steps that use what `__init__` or the first call made from a weight that is trained."""
    trained = [plan.weights[index] for index in plan.backward.weights]
    earlier = (step for step in (*plan.init, *plan.first.steps) if not takes_only_a_shape(step.operator))
    old = flow.following((weight.view.buffer for weight in trained), earlier, kernels)
    names = {weight.name for weight in trained}
    old -= {kept.view.buffer for kept in plan.first.kept if kept.name in names}
    old -= flow.written_by(plan.steady.steps, kernels)
    return [step for step in plan.steady.steps if old & flow.touched(step)]


def bindings_with_gradients(plan: Plan, task: Plan, bindings: Sequence[Binding]) -> list[Binding]:
    """Those under which the candidate has a gradient for each weight that the task has one for."""
    missing = [
        [index for index in task.backward.weights if index not in found]
        for found in (_weight_gradients(plan, task, binding) for binding in bindings)
    ]
    if all(missing):
        raise Rejected(
            STAGE_CORRECTNESS,
            f"No gradient reaches the weight {task.weights[missing[0][0]].name}. Keep it as an nn.Parameter, "
            f"and pass that to the Function's apply. {_USE_A_FUNCTION}",
        )
    return [binding for binding, lacks in zip(bindings, missing, strict=True) if not lacks]


def arrange(plan: Plan, task: Plan, binding: Binding) -> None:
    """Leaves a candidate's plan with the gradients that the task has, in their order and their shapes."""
    outputs, returned = plan.steady.outputs, forward_count(plan)
    of_inputs = dict(zip(plan.backward.inputs, outputs[returned:], strict=False))
    of_weights = _weight_gradients(plan, task, binding)
    arranged = Plan().steady.outputs
    arranged.extend(outputs[:returned])
    arranged.extend(of_inputs[place] for place in task.backward.inputs)
    arranged.extend(of_weights[index] for index in task.backward.weights)
    del outputs[:]
    outputs.extend(arranged)
    plan.backward.inputs[:], plan.backward.weights[:] = task.backward.inputs, task.backward.weights


def _weight_gradients(plan: Plan, task: Plan, binding: Binding) -> dict[int, View]:
    """By the task's weight: the candidate's gradient, seen in that weight's shape."""
    weights = plan.backward.weights
    own = dict(zip(weights, plan.steady.outputs[len(plan.steady.outputs) - len(weights) :], strict=True))
    return {
        each.reference_weight: _shaped_like(
            own[each.candidate_weight], task.weights[each.reference_weight].view, each.transposed
        )
        for each in binding.substitutions
        if each.candidate_weight in own
    }


def _shaped_like(gradient: View, weight: View, transposed: bool) -> View:
    """As it is, if the two differ in more than axes of length 1."""
    axes = [
        (size, stride) for size, stride in zip(gradient.shape, gradient.strides, strict=True) if size != 1
    ]
    axes = axes[::-1] if transposed else axes
    if [size for size, _ in axes] != [size for size in weight.shape if size != 1]:
        return gradient
    strides = [1 if size == 1 else axes.pop(0)[1] for size in weight.shape]
    return View(
        buffer=gradient.buffer,
        dtype=gradient.dtype,
        offset=gradient.offset,
        shape=weight.shape,
        strides=strides,
    )
