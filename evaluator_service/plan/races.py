"""Finds the launches whose result may depend on the order in which their programs run."""

from evaluator_service.plan import steps as flow
from kernel_env.v1.plan_pb2 import Plan


def suspect_kernels(plan: Plan, kernels: flow.Kernels) -> list[int]:
    """The indices of the kernels to run again with their programs numbered backwards.

    A GPU starts programs roughly in order, so "program 0 goes first" nearly always holds, until it doesn't.
    A suspect passes data through memory within one launch. One that waits for its peers may need their
    order, and is left alone.
    """
    suspects: set[int] = set()
    # A tensor that is updated in place is usually each program's own, unlike scratch memory and state.
    exposed = {kept.view.buffer for kept in plan.first.kept}
    for step in plan.steady.steps:
        for launch in flow.launches_in([step]):
            kernel = kernels[launch.kernel]
            overwritten = flow.buffers_at(launch, kernel.overwritten_parameters)
            shared = flow.buffers_at(launch, kernel.atomic_parameters) | (
                flow.loaded(launch, kernels) & exposed
            )
            if overwritten & shared and not kernel.may_wait and max(launch.grid) > 1:
                suspects.add(launch.kernel)
        if step.HasField("allocate"):
            exposed.add(step.allocate)
        else:
            exposed -= flow.written(step, kernels)
    return sorted(suspects)
