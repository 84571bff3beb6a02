"""What a plan alone shows to be wrong with a candidate."""

import math
from collections.abc import Sequence

from evaluator_service.plan import gradients, traits
from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Operator, Plan, Value, View
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS, STAGE_RUNTIME


def check_outputs(plan: Plan, task: Plan, with_gradients: bool = False) -> None:
    """A caller must be able to use each output as it would the reference's.

    `with_gradients` is for a plan whose gradients are arranged like the task's.
    """
    got, want = plan.steady.outputs, task.steady.outputs
    returned = gradients.forward_count(task)
    if (count := gradients.forward_count(plan)) != returned:
        raise Rejected(STAGE_CORRECTNESS, f"forward returns {count} tensors, and the reference {returned}.")
    made, made_by_task = (flow.created_by(each.steady.steps) for each in (plan, task))
    # Autograd lets backward hand on a gradient that it was given, as for a residual.
    given = gradients.given_gradients(plan, task)
    for index, (ours, theirs) in enumerate(zip(got, want, strict=False)):
        fresh = made if index < returned else made | given
        if index >= returned and not with_gradients:
            return
        if ours.shape != theirs.shape:
            problem = f"has the shape {list(ours.shape)}, and the reference's {list(theirs.shape)}."
        elif ours.dtype != theirs.dtype:
            problem = f"has the dtype {ours.dtype}, and the reference's {theirs.dtype}."
        elif theirs.buffer in made_by_task and ours.buffer not in fresh:
            is_input = any(ours.buffer == view.buffer for view in plan.steady.inputs)
            where = "is an input, or a view of one" if is_input else "is in memory that every call shares"
            problem = f"{where}. Return a tensor that this call makes."
        elif index < returned and _is_repeated(got, index) and not _is_repeated(want, index):
            problem = "is the same memory as another output. Give each its own."
        elif flow.overlaps_itself(ours) and not flow.overlaps_itself(theirs):
            problem = f"has the strides {list(ours.strides)}, so its elements share memory. Write each one."
        else:
            continue
        raise Rejected(STAGE_CORRECTNESS, f"{gradients.output_name(task, index)} {problem}")


def needing_copies(plan: Plan, task: Plan) -> list[int]:
    """The outputs that are not contiguous, where the reference's are. A weight's gradient may lie any way."""
    wanted = task.steady.outputs[: len(task.steady.outputs) - len(task.backward.weights)]
    pairs = enumerate(zip(plan.steady.outputs, wanted, strict=False))
    return [i for i, (ours, theirs) in pairs if flow.is_contiguous(theirs) and not flow.is_contiguous(ours)]


def add_copies(plan: Plan, task: Plan) -> None:
    """Ends the steady call with the `.contiguous()` that a caller would need, so that it is timed too."""
    for index in needing_copies(plan, task):
        given, buffer = plan.steady.outputs[index], len(plan.buffers)
        strides = [math.prod(given.shape[axis + 1 :]) for axis in range(len(given.shape))]
        copy = View(buffer=buffer, dtype=given.dtype, shape=given.shape, strides=strides)
        plan.buffers.add(size_bytes=flow.view_bytes(copy))
        plan.steady.steps.add(
            operator=Operator(
                name="contiguous",
                overload="default",
                args=[Value(tensor=given)],
                results=[copy],
                created=[buffer],
            )
        )
        given.CopyFrom(copy)


def _is_repeated(outputs: Sequence[View], index: int) -> bool:
    """Parts of one allocation are fine, so only outputs that start at the same element count."""
    starts = [(view.buffer, view.offset) for view in outputs]
    return 0 not in outputs[index].shape and starts[index] in starts[:index]


def check_memory(plan: Plan, available_bytes: int) -> None:
    peak = max(traits.peak_bytes(plan, call) for call in (plan.first, plan.steady))
    if peak > available_bytes:
        message = (
            f"Out of memory: it holds {peak / 2**30:.3g} GiB at once, of {available_bytes / 2**30:.3g} GiB."
        )
        raise Rejected(STAGE_RUNTIME, message)
