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
    # An attribute that only `forward` sets is a note to self, unless the next call reads it.
    notes = {kept.name for kept in task.steady.kept} - {weight.name for weight in task.weights}
    notes -= _read_by_next_call(task).keys()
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


def replaced_state(plan: Plan) -> list[tuple[View, View]]:
    """Where Python puts a new tensor in the place of one that the call read: the old one, and the new."""
    before, made = _read_by_next_call(plan), flow.created_by(plan.steady.steps)
    return [
        (old, kept.view)
        for kept in plan.steady.kept
        if kept.view.buffer in made
        and (old := before.get(kept.name))
        and old.shape == kept.view.shape
        and not flow.overlaps_itself(old)
    ]


def leaves_state(plan: Plan, kernels: flow.Kernels) -> bool:
    """Whether a steady call changes anything that the next one finds."""
    own = flow.created_by(plan.steady.steps) | {view.buffer for view in plan.steady.inputs}
    return bool(flow.written_by(plan.steady.steps, kernels) - own or replaced_state(plan))


def _read_by_next_call(plan: Plan) -> dict[str, View]:
    """The module's tensors after the first call that the steady call uses."""
    used = set().union(*map(flow.touched, plan.steady.steps))
    return {kept.name: kept.view for kept in plan.first.kept if kept.view.buffer in used}
