"""What a plan alone shows to be wrong with a candidate."""

from evaluator_service.plan import traits
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS, STAGE_RUNTIME


def check_outputs(plan: Plan, task: Plan) -> None:
    got, want = plan.steady.outputs, task.steady.outputs
    if len(got) != len(want):
        raise Rejected(
            STAGE_CORRECTNESS, f"forward returns {len(got)} tensors, and the reference {len(want)}."
        )
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        subject = f"Output {index}" if len(want) > 1 else "The output"
        if ours.shape != theirs.shape:
            message = f"{subject} has the shape {list(ours.shape)}, and the reference's {list(theirs.shape)}."
            raise Rejected(STAGE_CORRECTNESS, message)
        if ours.dtype != theirs.dtype:
            message = f"{subject} has the dtype {ours.dtype}, and the reference's {theirs.dtype}."
            raise Rejected(STAGE_CORRECTNESS, message)


def check_memory(plan: Plan, available_bytes: int) -> None:
    peak = max(traits.peak_bytes(plan, call) for call in (plan.first, plan.steady))
    if peak > available_bytes:
        message = (
            f"Out of memory: it holds {peak / 2**30:.3g} GiB at once, of {available_bytes / 2**30:.3g} GiB."
        )
        raise Rejected(STAGE_RUNTIME, message)
