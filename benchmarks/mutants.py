"""Makes wrong programs from a task's plan, each by one mistake that a kernel's author could make."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.effects import effects_of
from evaluator_service.plan.operators import Role, base_name, role_of
from kernel_env.v1.plan_pb2 import Operator, Plan, PlanStep, Value, Values, View

# Each goes to the one that is most like it.
SWAPPED = {
    **dict.fromkeys(("gelu", "mish", "hardswish"), "silu"),
    **dict.fromkeys(("silu", "relu", "softplus"), "gelu"),
    **dict.fromkeys(("leaky_relu", "elu", "selu", "relu6"), "relu"),
    "sigmoid": "hardsigmoid",
    "hardsigmoid": "sigmoid",
    "tanh": "hardtanh",
    "hardtanh": "tanh",
}
ALONG_AN_AXIS = {"softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp"}


@dataclass(frozen=True)
class Mutant:
    kind: str
    # Where in the task, such as "relu, line 21".
    place: str
    plan: Plan


def mutants_of(task: Plan) -> Iterator[Mutant]:
    weights = {weight.view.buffer for weight in task.weights}
    effects = {effect.reference.buffer for effect in effects_of(task, with_statistics=True)}
    for position, step in enumerate(task.steady.steps):
        if not step.HasField("operator"):
            continue
        op = step.operator
        for kind, replacements in (
            ("effect" if effects.intersection(op.changed) and not op.created else "operator", _dropped(op)),
            ("weight", _without(op, weights - effects)),
            ("effect", _without_statistics(op)),
            ("axis", _with_axis_moved(op)),
            ("activation", _swapped(op)),
        ):
            for replacement in replacements:
                plan = _copy(task)
                del plan.steady.steps[position]
                for operator in replacement:
                    plan.steady.steps.insert(position, PlanStep(operator=operator))
                yield Mutant(kind, f"{op.name}, line {step.line}", plan)
    yield from _mean_outputs(task)


def _copy[M: (Plan, Operator)](message: M) -> M:
    return type(message).FromString(message.SerializeToString())


def _making(name: str, result: View, *args: Value, overload: str = "default") -> Operator:
    return Operator(name=name, overload=overload, args=args, results=[result], created=[result.buffer])


def _dropped(op: Operator) -> Iterator[list[Operator]]:
    if op.changed and not op.created:
        yield []
    elif len(op.results) == 1 and role_of(op) is not Role.MOVEMENT:
        alike = (
            v for v in flow.operands(op) if (v.shape, v.dtype) == (op.results[0].shape, op.results[0].dtype)
        )
        for view in itertools.islice(alike, 2):
            yield [_making("clone", op.results[0], Value(tensor=view))]


def _without(op: Operator, weights: set[int]) -> Iterator[list[Operator]]:
    """Leaves out a bias, or a norm's scale."""
    name = base_name(op)
    first_optional = (
        1 if name.endswith("_norm") else 2 if name == "linear" or "conv" in name else len(op.args)
    )
    for position in range(first_optional, len(op.args)):
        if op.args[position].HasField("tensor") and op.args[position].tensor.buffer in weights:
            mutant = _copy(op)
            mutant.args[position].Clear()
            yield [mutant]


def _without_statistics(op: Operator) -> Iterator[list[Operator]]:
    if op.changed and op.created:
        mutant = _copy(op)
        for value in mutant.args:
            if value.HasField("tensor") and value.tensor.buffer in op.changed:
                value.Clear()
        del mutant.changed[:]
        yield [mutant]


def _with_axis_moved(op: Operator) -> Iterator[list[Operator]]:
    """Works along the neighbouring axis, or reads an operand with two axes of one size exchanged."""
    if base_name(op) in ALONG_AN_AXIS and (rank := len(op.args[0].tensor.shape)) > 1:
        mutant = _copy(op)
        mutant.args[1].integer = (op.args[1].integer - 1) % rank
        yield [mutant]
    for position, value in enumerate(op.args[:2] if op.created else ()):
        shape = value.tensor.shape
        pairs = [(a, b) for a, b in itertools.combinations(range(len(shape)), 2) if shape[a] == shape[b] > 1]
        for a, b in pairs[-1:]:
            mutant = _copy(op)
            strides = mutant.args[position].tensor.strides
            strides[a], strides[b] = strides[b], strides[a]
            yield [mutant]


def _swapped(op: Operator) -> Iterator[list[Operator]]:
    if op.name in SWAPPED and op.created:
        yield [_making(SWAPPED[op.name], op.results[0], op.args[0])]


def _mean_outputs(task: Plan) -> Iterator[Mutant]:
    """Gives every row of the batch the mean of all rows."""
    for index, output in enumerate(task.steady.outputs):
        if output.dtype in FLOAT_BYTES and output.shape and output.shape[0] > 1:
            plan = _copy(task)
            mean, result = (
                _new_tensor(plan, output, [1, *output.shape[1:]]),
                _new_tensor(plan, output, [*output.shape]),
            )
            over_rows = (
                Value(tensor=output),
                Value(list=Values(items=[Value(integer=0)])),
                Value(boolean=True),
            )
            repeated = View(
                buffer=mean.buffer, dtype=mean.dtype, shape=output.shape, strides=[0, *mean.strides[1:]]
            )
            plan.steady.steps.add(operator=_making("mean", mean, *over_rows, overload="dim"))
            plan.steady.steps.add(operator=_making("clone", result, Value(tensor=repeated)))
            plan.steady.outputs[index].CopyFrom(result)
            yield Mutant("mean", f"output {index}", plan)


def _new_tensor(plan: Plan, like: View, shape: list[int]) -> View:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    view = View(buffer=len(plan.buffers), dtype=like.dtype, shape=shape, strides=strides)
    plan.buffers.add(size_bytes=flow.view_bytes(view))
    return view
