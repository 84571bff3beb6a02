"""Finds number types narrower than the task's. They err as little as TF32 does, so no tolerance would."""

from collections import defaultdict
from collections.abc import Iterable

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.dtypes import ELEMENT_BYTES, FLOAT_BYTES
from evaluator_service.plan.operators import Role, multiplies_matrices, role_of
from kernel_env.v1.plan_pb2 import Plan, PlanStep

_SMALL_INTEGERS = {"int8", "uint8", "int16", "uint16"}


def narrowest_float_bytes(task: Plan) -> int:
    """0 for a task without floats."""
    return min((FLOAT_BYTES[name] for name in dtypes_in(task.steady.steps) & FLOAT_BYTES.keys()), default=0)


def narrow_types(plan: Plan, task: Plan, kernels: flow.Kernels) -> list[str]:
    """The floats, and the integers that stand for floats, that the task has nothing as narrow as."""
    launched = [kernels[launch.kernel] for launch in flow.launches_in(plan.steady.steps)]
    floats = (dtypes_in(plan.steady.steps) & FLOAT_BYTES.keys()).union(*(k.float_types for k in launched))
    converted = _converted_floats(plan, kernels)
    dtypes = dtypes_by_buffer(plan.steady.steps)
    stored = set().union(*(dtypes[index] for index in converted))
    integers = (stored & _SMALL_INTEGERS).union(*(kernel.quantised_types for kernel in launched))
    # A task that has small integers of its own is about quantised data, such as weights in int8.
    own = {ELEMENT_BYTES[name] for name in dtypes_in(flow.module_steps(task)) & _SMALL_INTEGERS}
    integers = {name for name in integers if ELEMENT_BYTES[name] < min(own, default=4)}
    # A task that rounds its floats to whole numbers is too.
    integers = set() if traits.calls_any(task, {"round"}) else integers
    narrow = {name for name in floats | integers if ELEMENT_BYTES[name] < narrowest_float_bytes(task)}
    factors = set().union(*(kernel.factor_types for kernel in launched))
    return sorted(narrow | {name for name in factors if FLOAT_BYTES[name] < narrowest_factor_bytes(task)})


def narrowest_factor_bytes(task: Plan) -> int:
    """Of all floats that lead to a matmul. A cast of the output to float16 says nothing about its factors."""
    matmuls = (op for op in flow.operators_in(task.steady.steps) if multiplies_matrices(op))
    steps, _ = flow.needed_for(
        (view.buffer for op in matmuls for view in op.results), task.steady.steps, None
    )
    return min((FLOAT_BYTES[name] for name in dtypes_in(steps) & FLOAT_BYTES.keys()), default=0)


def dtypes_in(steps: Iterable[PlanStep]) -> set[str]:
    return set().union(*dtypes_by_buffer(steps).values())


def dtypes_by_buffer(steps: Iterable[PlanStep]) -> dict[int, set[str]]:
    """A buffer has several if its bits are read as another type."""
    dtypes: dict[int, set[str]] = defaultdict(set)
    for step in steps:
        for view in flow.views_of(step):
            # An address is a view without elements, and says nothing about their type.
            if 0 not in view.shape:
                dtypes[view.buffer].add(view.dtype)
    return dtypes


def _converted_floats(plan: Plan, kernels: flow.Kernels) -> set[int]:
    """The buffers whose integers were once floats, through any number of casts and kernels.

    Masks and the indices of a maximum are not among them: a comparison keeps nothing of a value's size.
    """
    steps = flow.module_steps(plan)
    dtypes = dtypes_by_buffer(steps)
    floats = {index for index, names in dtypes.items() if names & FLOAT_BYTES.keys()}
    integers = {index for index, names in dtypes.items() if names - FLOAT_BYTES.keys() - {"bool"}}
    converted = floats & integers
    for step in flow.leaves(steps):
        if step.HasField("launch"):
            converts = kernels[step.launch.kernel].stores_converted_floats
            read = flow.loaded(step.launch, kernels)
        else:
            read = {view.buffer for view in flow.operands(step.operator)}
            converts = role_of(step.operator) is Role.MOVEMENT and not floats.isdisjoint(read)
        if converts or not converted.isdisjoint(read):
            converted |= flow.written(step, kernels) & integers
    return converted
