"""The least work that a task takes, however it is written: bytes to move, and products to add up.

Counting goes backwards from the results, and follows the share of each buffer that they need. So work that
is thrown away is left out, as is the part of a table or a cache that nothing looks up. Where a plan can't
tell, the count errs on the low side, since a floor is made of it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from evaluator_service.plan import effects, precision, products
from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import ELEMENT_BYTES
from evaluator_service.plan.operators import (
    COMPARISONS,
    Role,
    base_name,
    multiplies_matrices,
    role_of,
    takes_only_a_shape,
)
from kernel_env.v1.plan_pb2 import Operator, Plan, View
from kernel_env.v1.task_pb2 import Work

# These read their first operand only where an index points.
_LOOK_UPS = {"embedding", "gather", "index", "index_select", "take", "take_along_dim"}
# These read one element of their first operand for each element of the second.
_PICKING_LOSSES = {"nll_loss", "nll_loss_nd"}
# In place, these touch their first operand only where an index points.
_SCATTERS = {
    *("index_add", "index_copy", "index_fill", "index_put", "index_reduce"),
    *("masked_scatter", "put", "scatter", "scatter_add", "scatter_reduce"),
}
# In place, these don't read what they replace.
_OVERWRITES = {"copy", "fill", "zero", "index_copy", "index_fill", "index_put", "scatter"}
# These multiply each row of their first argument by every matrix from their third argument on.
_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh"}
_ROW_BY_ROW = {"bilinear", *_RECURRENT, *(f"{name}_cell" for name in _RECURRENT)}


class _Coverage:
    """How much of each buffer a set of accesses reaches. Reaching a part twice counts once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # By buffer, the bytes reached of each part, which is named by its offset and its size.
        self._parts: dict[int, dict[tuple[int, int], float]] = defaultdict(dict)
        self._direct: dict[int, float] = defaultdict(float)
        self._indexed: dict[int, float] = defaultdict(float)

    def add(self, view: View, share: float = 1.0) -> None:
        size = _distinct_bytes(view)
        parts, key = self._parts[view.buffer], (view.offset, size)
        more = max(0.0, share * size - parts.get(key, 0.0))
        parts[key] = parts.get(key, 0.0) + more
        self._direct[view.buffer] += more

    def add_indexed(self, view: View, elements: float) -> None:
        """Indices may repeat. Of n places, k that are drawn at random hit n * (1 - exp(-k / n))."""
        size = _distinct_bytes(view)
        missed = math.exp(-elements * ELEMENT_BYTES[view.dtype] / max(size, 1))
        hit = self._indexed[view.buffer]
        self._indexed[view.buffer] = max(hit, size - (size - hit) * missed)

    def bytes_of(self, buffer: int) -> float:
        reached = max(self._direct.get(buffer, 0.0), self._indexed.get(buffer, 0.0))
        return min(reached, self._plan.buffers[buffer].size_bytes)

    def share_of(self, buffer: int) -> float:
        return self.bytes_of(buffer) / max(self._plan.buffers[buffer].size_bytes, 1)


def least_work(task: Plan) -> Work:
    """Of the steady call."""
    steady, made = task.steady, flow.created_by(task.steady.steps)
    changed = [effect.reference for effect in effects.effects_of(task, with_statistics=False)]
    results = {view.buffer for view in changed} - made
    varying, triangles = flow.dependent_on_inputs(steady, None), _triangles(task)
    needed, written = _Coverage(task), _Coverage(task)
    for view in (*steady.outputs, *changed):
        if view.buffer in made:
            needed.add(view)
            written.add(view)
    count = 0.0
    for op in reversed(list(flow.operators_in(steady.steps))):
        if results.isdisjoint(op.changed):
            share = max(map(needed.share_of, [*op.created, *op.changed]), default=0.0)
        else:
            share = 1.0
            _note_write(op, written)
        if share and base_name(op) in _RECURRENT:
            # The last step needs all before it, though in one direction only.
            share = max(share, 0.5)
        _note_reads(op, share, needed)
        # What follows from the weights alone can be worked out once, and kept.
        if not varying.isdisjoint([*op.created, *op.changed]):
            count += share * _products(op, triangles)
    buffers = range(len(task.buffers))
    read_bytes = sum(needed.bytes_of(index) for index in buffers if index not in made)
    return Work(
        bytes=round(read_bytes + sum(map(written.bytes_of, buffers))),
        flops=2 * count,
        factor_bytes=_factor_bytes(task) if count else 0,
    )


def _distinct_bytes(view: View) -> int:
    """An expanded dimension repeats the same memory."""
    sizes = (size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides, strict=True))
    return math.prod(sizes) * ELEMENT_BYTES[view.dtype]


def _elements(views: Sequence[View]) -> int:
    return sum(math.prod(view.shape) for view in views)


def _note_reads(op: Operator, share: float, needed: _Coverage) -> None:
    """A share of an operator's result needs at least that share of each operand."""
    name, operands = base_name(op), list(flow.operands(op))
    for view in operands[1:]:
        needed.add(view, share)
    if not operands or takes_only_a_shape(op) or (op.changed and name in _OVERWRITES):
        return
    if name in _LOOK_UPS:
        needed.add_indexed(operands[0], share * _elements(op.backward.results or op.results))
    elif name in _PICKING_LOSSES:
        needed.add_indexed(operands[0], share * _elements(operands[1:2]))
    elif name in _SCATTERS and op.changed:
        needed.add_indexed(operands[0], share * _elements(operands[-1:]))
    else:
        needed.add(operands[0], share)


def _note_write(op: Operator, written: _Coverage) -> None:
    operands = list(flow.operands(op))
    for view in op.results:
        if view.buffer in op.changed and base_name(op) in _SCATTERS:
            written.add_indexed(view, _elements(operands[-1:]))
        elif view.buffer in op.changed:
            written.add(view)


def _products(op: Operator, triangles: set[int]) -> float:
    name = base_name(op)
    if name in _ROW_BY_ROW:
        matrices = [view for view in flow.tensors_in(op.args[2:]) if len(view.shape) > 1]
        forward = math.prod(products.argument(op, 0).tensor.shape[:-1]) * _elements(matrices)
        return 2 * forward if op.HasField("backward") else forward
    if role_of(op) is not Role.LIBRARY:
        return 0
    share = products.causal_share(op) if name == products.ATTENTION else 1.0
    if any(view.buffer in triangles for view in (*flow.operands(op), *op.results)):
        share = min(share, 0.5)
    return share * products.of(op)


def _triangles(task: Plan) -> set[int]:
    """The buffers of which only a triangle matters, such as a causal mask and the scores that it hides."""
    ops = [op for op in flow.operators_in(flow.module_steps(task)) if not multiplies_matrices(op)]
    found: set[int] = set()
    for op in ops:
        follows = any(view.buffer in found for view in _operands_of_its_shape(op))
        if follows or base_name(op) in ("tril", "triu") or _compares_positions(op):
            found.update(view.buffer for view in op.results)
    for op in reversed(ops):
        if any(view.buffer in found for view in op.results):
            found.update(view.buffer for view in _operands_of_its_shape(op))
    return found


def _operands_of_its_shape(op: Operator) -> Iterator[View]:
    """Those with the same rows and columns as its result."""
    shapes = [view.shape[-2:] for view in op.results]
    return (view for view in flow.operands(op) if view.shape[-2:] in shapes)


def _compares_positions(op: Operator) -> bool:
    """As in `rows[:, None] >= columns[None, :]`."""
    operands = list(flow.operands(op)) if base_name(op) in COMPARISONS else []
    are_integers = len(operands) == 2 and all(view.dtype.startswith("int") for view in operands)
    return are_integers and not any(_operands_of_its_shape(op))


def _factor_bytes(task: Plan) -> int:
    """A kernel may multiply in the narrowest type that leads to any of the task's matmuls."""
    matmuls = filter(multiplies_matrices, flow.operators_in(task.steady.steps))
    sizes = {ELEMENT_BYTES[view.dtype] for op in matmuls for view in flow.tensors_in(op.args[:2])}
    return min(sizes.union([precision.narrowest_factor_bytes(task)]) - {0}, default=4)
