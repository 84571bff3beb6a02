"""What the steps of a plan read and write."""

import math
from collections.abc import Iterable, Iterator, Sequence

from evaluator_service.plan.dtypes import ELEMENT_BYTES
from kernel_env.v1.plan_pb2 import (
    Call,
    CompiledKernel,
    Launch,
    LaunchArgument,
    Operator,
    Plan,
    PlanStep,
    Value,
    View,
)

Kernels = Sequence[CompiledKernel]


def view_bytes(view: View) -> int:
    return math.prod(view.shape) * ELEMENT_BYTES[view.dtype]


def is_dense(view: View) -> bool:
    """Whether its elements lie side by side, in any order of the dimensions."""
    expected = 1
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def overlaps_itself(view: View) -> bool:
    """Whether two of its elements may be one place in memory, as after `expand`."""
    span = 1
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        if size > 1 and stride < span:
            return 0 not in view.shape
        span += stride * max(size - 1, 0)
    return False


def is_contiguous(view: View) -> bool:
    strides = [stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]
    return 0 in view.shape or (is_dense(view) and strides == sorted(strides, reverse=True))


def items_of(value: Value) -> Sequence[Value]:
    kind = value.WhichOneof("kind")
    return getattr(value, kind).items if kind in ("list", "tuple", "dict") else ()


def tensors_in(values: Iterable[Value]) -> Iterator[View]:
    for value in values:
        if value.HasField("tensor"):
            yield value.tensor
        else:
            yield from tensors_in(items_of(value))


def operands(operator: Operator) -> Iterator[View]:
    yield from tensors_in(operator.args)
    yield from tensors_in(operator.kwargs.values())
    if operator.HasField("backward"):
        yield from operator.backward.results
        yield from tensors_in(operator.backward.gradients)


def memory_of(argument: LaunchArgument) -> View | None:
    kind = argument.WhichOneof("kind")
    return getattr(argument, kind) if kind in ("pointer", "tensor_descriptor", "element") else None


def memories_of(arguments: Iterable[LaunchArgument]) -> Iterator[View]:
    return (view for view in map(memory_of, arguments) if view is not None)


def module_steps(plan: Plan) -> list[PlanStep]:
    """`__init__` and both calls, in order."""
    return [*plan.init, *plan.first.steps, *plan.steady.steps]


def leaves(steps: Iterable[PlanStep]) -> Iterator[PlanStep]:
    """The steps, with each autotune choice replaced by all that it might run."""
    for step in steps:
        if step.HasField("choice"):
            yield from step.choice.before_tuning
            for option in step.choice.options:
                yield from option.steps
            yield from step.choice.after_tuning
        else:
            yield step


def first_configs(plan: Plan) -> dict[int, str]:
    """By autotune group."""
    return {s.choice.group: s.choice.options[0].config for s in module_steps(plan) if s.HasField("choice")}


def operators_in(steps: Iterable[PlanStep]) -> Iterator[Operator]:
    return (step.operator for step in leaves(steps) if step.HasField("operator"))


def launches_in(steps: Iterable[PlanStep]) -> Iterator[Launch]:
    return (step.launch for step in leaves(steps) if step.HasField("launch"))


def views_of(step: PlanStep) -> Iterator[View]:
    for leaf in leaves([step]):
        if leaf.HasField("operator"):
            yield from operands(leaf.operator)
            yield from leaf.operator.results
        elif leaf.HasField("launch"):
            yield from memories_of(leaf.launch.arguments)
            yield from leaf.launch.pointed_at
        elif leaf.HasField("address_table"):
            yield from memories_of(leaf.address_table.words)


def touched(step: PlanStep) -> set[int]:
    """The buffers that a step makes, reads or writes."""
    return {view.buffer for view in views_of(step)} | created(step)


def created(step: PlanStep) -> set[int]:
    made = {leaf.allocate for leaf in leaves([step]) if leaf.HasField("allocate")}
    made |= {leaf.address_table.buffer for leaf in leaves([step]) if leaf.HasField("address_table")}
    return made.union(*(operator.created for operator in operators_in([step])))


def stored(launch: Launch, kernels: Kernels | None) -> set[int]:
    """The buffers that a launch may write. Before its kernel is compiled, that is all that it gets."""
    indices = range(len(launch.arguments)) if kernels is None else kernels[launch.kernel].stored_parameters
    return buffers_at(launch, indices)


def loaded(launch: Launch, kernels: Kernels) -> set[int]:
    """The buffers that a launch may read."""
    return buffers_at(launch, kernels[launch.kernel].loaded_parameters)


def buffers_at(launch: Launch, parameters: Sequence[int]) -> set[int]:
    """The buffers that a kernel reaches through these parameters, any of which may be an address table."""
    views = memories_of(launch.arguments[index] for index in parameters)
    return {view.buffer for view in (*views, *(launch.pointed_at if parameters else ()))}


def written(step: PlanStep, kernels: Kernels | None) -> set[int]:
    """The buffers that a step makes or changes."""
    return created(step).union(
        *(operator.changed for operator in operators_in([step])),
        *(stored(launch, kernels) for launch in launches_in([step])),
    )


def created_by(steps: Iterable[PlanStep]) -> set[int]:
    return set().union(*map(created, steps))


def written_by(steps: Iterable[PlanStep], kernels: Kernels | None) -> set[int]:
    return set().union(*(written(step, kernels) for step in steps))


def following(buffers: Iterable[int], steps: Iterable[PlanStep], kernels: Kernels | None) -> set[int]:
    """The buffers, and all that the steps make from them."""
    reached = set(buffers)
    for step in leaves(steps):
        if not reached.isdisjoint(touched(step)):
            reached |= written(step, kernels)
    return reached


def dependent_on_inputs(call: Call, kernels: Kernels | None) -> set[int]:
    return following((view.buffer for view in call.inputs), call.steps, kernels)


def needed_for(
    buffers: Iterable[int], steps: Sequence[PlanStep], kernels: Kernels | None
) -> tuple[list[PlanStep], set[int]]:
    """The steps that the buffers' contents depend on, and every buffer that those steps touch."""
    wanted, kept = set(buffers), []
    for step in reversed(steps):
        if not wanted.isdisjoint(written(step, kernels)):
            kept.append(step)
            wanted |= touched(step)
    return kept[::-1], wanted
