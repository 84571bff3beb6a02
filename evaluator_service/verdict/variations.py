"""Other values for what a candidate's Python sees: `forward`'s floats, and the inputs that it has read.

Trials can't vary these, since a plan holds them as constants. So a right candidate is recorded and checked
once more, with other values.
"""

from collections.abc import Iterator

from evaluator_service.plan import readable
from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import is_random
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.workers_pb2 import Variation


def variations_of(task: Plan) -> Iterator[Variation]:
    """The strongest first. A reference may not bear it, as when a zero was a dropout rate."""
    floats = [value.real for value in readable.floats_in(task.arguments)]
    on_floats = [*[(True, True)] * (0 in floats), *[(True, False)] * any(floats), (False, False)]
    can_shuffle = task.HasField("pins") and bool(readable.rearrangeable(task))
    for scales, replaces_zeros in on_floats:
        for shuffles in dict.fromkeys([can_shuffle, False]):
            if scales or shuffles:
                yield Variation(scales_floats=scales, replaces_zeros=replaces_zeros, shuffles_inputs=shuffles)


def is_unfit(varied: Plan, task: Plan) -> bool:
    """Whether the other values have sent the reference down a path that can't be judged."""
    is_now_random, was_random = (
        any(map(is_random, flow.operators_in(p.steady.steps))) for p in (varied, task)
    )
    return is_now_random > was_random or varied.reads_data > task.reads_data


def circumstances(variation: Variation) -> str:
    """Begins the feedback on a candidate that fails only there."""
    changes = [
        *["other values for the floats that forward takes"] * variation.scales_floats,
        *["other values in the integer inputs that Python reads"] * variation.shuffles_inputs,
    ]
    return f"It is right on the task's own values, but not with {' and '.join(changes)}:\n"
