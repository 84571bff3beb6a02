"""Counts the multiplications in a matmul, a convolution or attention, from its shapes alone.

The arguments may be hostile, so every function here gives an answer whatever they are.
"""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import base_name
from kernel_env.v1.plan_pb2 import Operator, Value

# These take what they add first, and then the two factors.
ADDING = {"addmm", "addmv", "addbmm", "baddbmm"}
_MATMULS = {
    *("linear", "matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot", "inner"),
    *("_int_mm", "_scaled_mm", *ADDING),
}
ATTENTION = "scaled_dot_product_attention"
# Every order of multiplying is tried, and five factors already have 180.
_MAX_FACTORS = 4

type _Axes = frozenset[Hashable]


def of(operator: Operator) -> int:
    """Attention counts in full here, even if it is causal."""
    if operator.HasField("backward"):
        forward = _forward_of(operator)
        # However many factors there are, each product in the forward pass needs at most two.
        return of(forward) * min(2, matmuls_in(operator) // matmuls_in(forward))
    name, shapes = base_name(operator), [view.shape for view in flow.operands(operator)]
    results = sum(math.prod(view.shape) for view in operator.results)
    if length := dot_length(operator):
        batches = math.prod(_shape(operator, 1)[:1]) if name == "addbmm" else 1
        return results * length * batches
    if name == "convolution_backward":
        return _in_convolution_backward(operator)
    if "conv" in name and len(shapes) > 1:
        return (math.prod(shapes[0]) if is_transposed(operator) else results) * math.prod(shapes[1][1:])
    if name == ATTENTION and len(shapes) > 1:
        return (math.prod(shapes[0]) + results) * math.prod(shapes[1][-2:-1])
    if name == "einsum" and (count := _in_einsum(operator, shapes)):
        return count
    if name in ("linalg_multi_dot", "chain_matmul") and 2 <= len(shapes) <= _MAX_FACTORS:
        return _in_chain(shapes)
    # Exact for any product of two matrices, where m*k times k*n times m*n is the square of m*k*n.
    return math.isqrt(results * math.prod(map(math.prod, shapes[:2])))


def matmuls_in(operator: Operator) -> int:
    """How many calls it would take to do the operator's work one product at a time."""
    if base_name(operator) == ATTENTION:
        return 4 if operator.HasField("backward") else 2
    if operator.HasField("backward"):
        # One for each factor's gradient.
        has_bias = base_name(operator) == "linear" or "conv" in operator.name
        return max(1, sum(place < 2 or not has_bias for place in operator.differentiated))
    if base_name(operator) == "convolution_backward":
        return max(1, sum(_wanted_gradients(operator)[:2]))
    return 1


def dot_length(operator: Operator) -> int:
    """The products that a matmul adds up for each result. 0 for any other operator."""
    name = base_name(operator)
    if operator.HasField("backward") and name in _MATMULS:
        sizes = (math.prod(view.shape) for view in operator.results if len(view.shape) > 1)
        return of(_forward_of(operator)) // max(min(sizes, default=1), 1)
    return max(_shape(operator, name in ADDING)[-1:], default=0) if name in _MATMULS else 0


def is_backward(operator: Operator) -> bool:
    """Such an operator takes the gradient of the forward's result first."""
    return operator.name.endswith("_backward")


def is_transposed(convolution: Operator) -> bool:
    place = 6 + is_backward(convolution)
    return "transpose" in convolution.name or argument(convolution, place, "transposed").boolean


def causal_share(attention: Operator) -> float:
    """The part of its query-key pairs that `is_causal` leaves: query i sees the first i + 1 keys."""
    if not argument(attention, 5, "is_causal").boolean:
        return 1.0
    queries, keys = (math.prod(_shape(attention, place)[-2:-1]) for place in (0, 1))
    side = min(queries, keys)
    return (side * (side + 1) / 2 + (queries - side) * keys) / max(queries * keys, 1)


def argument(operator: Operator, place: int, name: str = "") -> Value:
    """An empty value if it was left out."""
    return operator.args[place] if place < len(operator.args) else operator.kwargs.get(name, Value())


def _forward_of(step: Operator) -> Operator:
    return Operator(name=step.name, args=step.args, kwargs=step.kwargs, results=step.backward.results)


def _shape(operator: Operator, place: int) -> Sequence[int]:
    return argument(operator, place).tensor.shape


def _wanted_gradients(operator: Operator) -> list[bool]:
    """For the input, the weight and the bias. Torch takes any true value for a flag."""
    flags = flow.items_of(argument(operator, 10, "output_mask"))
    return [flag != Value(boolean=False) for flag in flags[:3]] or [True] * 3


def _in_convolution_backward(operator: Operator) -> int:
    """The input's gradient and the weight's each cost one forward, and the bias's costs one sum."""
    if len(operator.args) < 3:
        return math.prod(math.prod(view.shape) for view in itertools.islice(flow.operands(operator), 3))
    gradient, source, weight = (_shape(operator, place) for place in range(3))
    forward = math.prod(source if is_transposed(operator) else gradient) * math.prod(weight[1:])
    return sum(itertools.compress((forward, forward, math.prod(gradient)), _wanted_gradients(operator)))


def _in_einsum(operator: Operator, shapes: Sequence[Sequence[int]]) -> int:
    """0 if the equation can't be read."""
    left, arrow, right = argument(operator, 0).text.replace(" ", "").replace("...", "*").partition("->")
    terms = left.split(",")
    if not 2 <= len(terms) == len(shapes) <= _MAX_FACTORS:
        return 0
    factors, sizes = [], dict[Hashable, int]()
    for term, shape in zip(terms, shapes, strict=True):
        before, star, after = term.partition("*")
        # The axes of an ellipsis are numbered from its end, as broadcasting lines them up.
        unnamed = range(len(before) + len(after) - len(shape), 0) if star else ()
        axes: list[Hashable] = [*before, *unnamed, *after]
        if len(axes) != len(shape):
            return 0
        own = {axis: size for axis, size in zip(axes, shape, strict=True) if size != 1}
        sizes |= own
        factors.append(frozenset(own))
    named = set(right) if arrow else {"*", *(letter for letter in set(left) if left.count(letter) == 1)}
    kept = frozenset(axis for axis in sizes if (axis if isinstance(axis, str) else "*") in named)
    return _cheapest_order(factors, kept, sizes)


def _in_chain(shapes: Sequence[Sequence[int]]) -> int:
    """Matrix i has the axes i and i + 1. The first and the last may be vectors."""
    sizes = [math.prod(shapes[0][:-1]), *(math.prod(shape[:1]) for shape in shapes[1:])]
    sizes.append(math.prod(shapes[-1][1:]))
    factors: list[_Axes] = [frozenset({place, place + 1}) for place in range(len(shapes))]
    return _cheapest_order(factors, frozenset({0, len(shapes)}), dict(enumerate(sizes)))


def _cheapest_order(factors: Sequence[_Axes], kept: _Axes, sizes: Mapping[Hashable, int]) -> int:
    """Multiplies two factors at a time. An axis that only one of them has, and nothing else needs, is
    summed beforehand and costs no product."""
    costs = []
    for first, second in itertools.combinations(range(len(factors)), 2):
        others = [axes for place, axes in enumerate(factors) if place not in (first, second)]
        result = (factors[first] | factors[second]) & kept.union(*others)
        here = math.prod(sizes[axis] for axis in result | (factors[first] & factors[second]))
        costs.append(here + _cheapest_order([result, *others], kept, sizes))
    return min(costs, default=0)
