"""Which trials a task gets, and what takes the place of one that its reference can't run."""

from collections.abc import Sequence

from evaluator_service.plan import domains, traits
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.workers_pb2 import TrialSpec

type Trials = Sequence[TrialSpec]

AS_WRITTEN = TrialSpec(inputs=pb.INPUT_KIND_TASK, weights=pb.WEIGHT_KIND_TASK)
OF_BOTH_SIGNS = (pb.INPUT_KIND_SIGNED, pb.INPUT_KIND_RESCALED, pb.INPUT_KIND_NEAR_UNIT)


def trials_for(task: Plan) -> Trials:
    """Those with the same weights follow each other, since new weights mean building a module again."""
    large = pb.INPUT_KIND_NEAR_UNIT if traits.takes_products(task) else pb.INPUT_KIND_RESCALED
    sparse = pb.INPUT_KIND_SPIKES if traits.averages_outliers_away(task) else pb.INPUT_KIND_OUTLIERS
    return [
        AS_WRITTEN,
        TrialSpec(inputs=large, weights=pb.WEIGHT_KIND_TASK),
        TrialSpec(inputs=pb.INPUT_KIND_POSITION_SCALED, weights=pb.WEIGHT_KIND_TASK),
        TrialSpec(inputs=pb.INPUT_KIND_SIGNED, weights=pb.WEIGHT_KIND_VARIED, shuffled=True),
        TrialSpec(inputs=sparse, weights=pb.WEIGHT_KIND_OPPOSITE, shuffled=True),
    ]


def with_milder(task: Plan, trials: Trials, index: int) -> Trials | None:
    """The trials, with the next milder form of one. None if that is the task as written already."""
    forms = _forms(task, trials_for(task)[index])
    position = forms.index(trials[index]) + 1
    return [*trials[:index], forms[position], *trials[index + 1 :]] if position < len(forms) else None


def _forms(task: Plan, wanted: TrialSpec) -> list[TrialSpec]:
    """Nothing says which of its variations a reference can't take, so they are given up fewest first."""
    positive = domains.must_stay_positive(task)
    inputs = [wanted.inputs, *[pb.INPUT_KIND_OUTLIERS] * (wanted.inputs == pb.INPUT_KIND_SPIKES)]
    if wanted.inputs in OF_BOTH_SIGNS and positive.issuperset(view.buffer for view in task.draw.outputs):
        inputs = []
    ranked = [
        (place + weight_place + shuffle_place, TrialSpec(inputs=kind, weights=weights, shuffled=shuffled))
        for shuffle_place, shuffled in enumerate(dict.fromkeys([wanted.shuffled, False]))
        for weight_place, weights in enumerate(dict.fromkeys([wanted.weights, pb.WEIGHT_KIND_TASK]))
        for place, kind in enumerate(dict.fromkeys([*inputs, pb.INPUT_KIND_TASK]))
    ]
    *varied, as_written = (form for _, form in sorted(ranked, key=lambda pair: pair[0]))
    for form in varied:
        form.guarded = bool(positive)
    forms = [*varied, as_written]
    return forms if forms[0] == wanted else [wanted, *forms]
