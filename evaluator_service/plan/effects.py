"""What a call changes besides its outputs: its inputs, and the tensors that its module keeps."""

from collections.abc import Iterable

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import NORMS_WITH_STATISTICS
from evaluator_service.plan.weights import Binding
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Plan, View
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS
from kernel_env.v1.workers_pb2 import Effect


def effects_of(task: Plan, with_statistics: bool) -> list[Effect]:
    """All that the reference writes. The running statistics of norm layers may be left out."""
    written = flow.written_by(task.steady.steps, None)
    if not with_statistics:
        written -= statistics_of(task)
    # An attribute that only `forward` sets is a note to self, and no part of the module's state.
    notes = {kept.name for kept in task.steady.kept} - {weight.name for weight in task.weights}
    named = ((name, view) for name, view in named_tensors(task) if name not in notes)
    return [Effect(name=name, reference=view) for name, view in named if view.buffer in written]


def named_tensors(plan: Plan) -> list[tuple[str, View]]:
    """The inputs and the module's tensors, after the steady call."""
    inputs = [(f"input {index}", view) for index, view in enumerate(plan.steady.inputs)]
    return [*inputs, *((kept.name, kept.view) for kept in plan.steady.kept if " " not in kept.name)]


def statistics_of(plan: Plan) -> set[int]:
    """The buffers of the running statistics that norm layers write in training mode, and never read."""
    norms = (op for op in flow.operators_in(plan.steady.steps) if op.name in NORMS_WITH_STATISTICS)
    counters = (w.view.buffer for w in plan.weights if w.name.endswith("num_batches_tracked"))
    return set(counters).union(*(norm.changed for norm in norms))


def paired(effects: Iterable[Effect], task: Plan, candidate: Plan, binding: Binding) -> list[Effect]:
    """Adds where the candidate has each: in the tensor that got the reference's, or else under its name."""
    renamed = {
        task.weights[each.reference_weight].name: candidate.weights[each.candidate_weight].name
        for each in binding.substitutions
    }
    places = dict(named_tensors(candidate))
    pairs = []
    for effect in effects:
        theirs = effect.reference
        ours = places.get(renamed.get(effect.name) or effect.name)
        if ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise Rejected(
                STAGE_CORRECTNESS,
                f"The reference updates its {effect.name}, a {theirs.dtype}{list(theirs.shape)}. "
                "Keep such a tensor under that name, and update it too.",
            )
        pairs.append(Effect(name=effect.name, reference=theirs, candidate=ours))
    return pairs


def can_be_repeated(task: Plan, candidate: Plan, kernels: flow.Kernels, effects: Iterable[Effect]) -> bool:
    """Whether the candidate leaves state for its next call, and replaying both calls again is faithful.

    It is not where Python puts a new tensor in a state's place, since the plan goes on reading the old one.
    """
    made_by_task, made = (flow.created_by(plan.steady.steps) for plan in (task, candidate))
    replaced = any(e.reference.buffer in made_by_task or e.candidate.buffer in made for e in effects)
    inputs = {view.buffer for view in candidate.steady.inputs}
    return not replaced and bool(flow.written_by(candidate.steady.steps, kernels) - made - inputs)
