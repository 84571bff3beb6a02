"""Decides which of the reference's weights go into which of the candidate's."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import base_name, is_random
from kernel_env.v1.plan_pb2 import Operator, Plan, Weight
from kernel_env.v1.workers_pb2 import Substitution

# A weight that is made of more is no copy of one, and a plan must not cost its square to read.
_MAX_ANCESTORS = 8
_RANDOM, _ONES, _ZEROS, _OTHER = "random", "ones", "zeros", "other"


@dataclass(frozen=True)
class Slot:
    """A weight, and how `__init__` made it."""

    index: int
    name: str
    shape: tuple[int, ...]
    dtype: str
    holder: Weight.Holder.ValueType
    origin: str
    # The buffers of the other weights that it is computed from, and so follows.
    ancestors: frozenset[int]
    buffer: int
    # Steps of `__init__` up to its last write, and up to its last draw or fill.
    finished_after: int
    filled_after: int

    @property
    def derived(self) -> bool:
        return bool(self.ancestors)

    @property
    def is_parameter(self) -> bool:
        return self.holder == Weight.HOLDER_PARAMETER

    @property
    def squeezed(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size != 1)

    @property
    def needs_randomising(self) -> bool:
        """True for scales, shifts and statistics that start as constants; false for masks and tables."""
        is_statistic = self.holder == Weight.HOLDER_BUFFER and self.origin in (_ONES, _ZEROS)
        return self.dtype in FLOAT_BYTES and self.origin != _RANDOM and (self.is_parameter or is_statistic)


@dataclass(frozen=True)
class Binding:
    substitutions: tuple[Substitution, ...]
    # Names, for feedback on a mismatch.
    unmatched_reference: tuple[str, ...]
    unmatched_candidate: tuple[str, ...]


def slots_of(plan: Plan) -> list[Slot]:
    weight_buffers = {weight.view.buffer for weight in plan.weights}
    origins: dict[int, str] = {}
    ancestors: dict[int, frozenset[int]] = defaultdict(frozenset)
    finished: dict[int, int] = {}
    filled: dict[int, int] = {}
    for count, step in enumerate(plan.init, 1):
        sources = flow.touched(step)
        # An uncompiled kernel counts as writing only what has no contents yet.
        targets = flow.written(step, None)
        if not step.HasField("operator"):
            targets = {target for target in targets if target not in origins}
        fill = _fill_of(step.operator, plan) if step.HasField("operator") else None
        inherited = _RANDOM if any(origins.get(source) == _RANDOM for source in sources) else _OTHER
        weighty = frozenset(sources & weight_buffers).union(*(ancestors[source] for source in sources))
        for target in targets:
            finished[target] = count
            if step.HasField("allocate"):
                continue
            origins[target] = fill or inherited
            if fill:
                filled[target] = count
            ancestors[target] = frozenset(() if fill else sorted(weighty - {target})[:_MAX_ANCESTORS])
    return [
        Slot(
            index=index,
            name=weight.name,
            shape=tuple(weight.view.shape),
            dtype=weight.view.dtype,
            holder=weight.holder,
            origin=origins.get(buffer := weight.view.buffer, _OTHER),
            ancestors=ancestors[buffer],
            buffer=buffer,
            finished_after=finished.get(buffer, 0),
            filled_after=filled.get(buffer, finished.get(buffer, 0)),
        )
        for index, weight in enumerate(plan.weights)
    ]


def _fill_of(operator: Operator, plan: Plan) -> str | None:
    name = base_name(operator).removeprefix("new_").removesuffix("_like")
    if is_random(operator):
        return _RANDOM
    # Ones in a part of a tensor make a mask, not a scale.
    if any(flow.view_bytes(view) < plan.buffers[view.buffer].size_bytes for view in operator.results):
        return None
    if name in ("fill", "full") and operator.args and not operator.args[-1].HasField("tensor"):
        value = operator.args[-1]
        return {0.0: _ZEROS, 1.0: _ONES}.get(value.real or value.integer, _OTHER)
    return {"ones": _ONES, "zeros": _ZEROS, "zero": _ZEROS}.get(name)


_Key = Callable[[Slot], Hashable]
_BY_ORDER: tuple[_Key, ...] = (
    lambda slot: (slot.shape, slot.is_parameter, slot.origin),
    lambda slot: (slot.squeezed, slot.is_parameter, slot.origin),
    lambda slot: (slot.squeezed, slot.is_parameter) if slot.is_parameter else None,
    lambda slot: (slot.squeezed, slot.origin) if slot.origin == _RANDOM else None,
    # A scale or shift that the candidate keeps in a buffer. A statistic is never one.
    lambda slot: (
        (slot.squeezed, slot.origin)
        if slot.origin in (_ONES, _ZEROS) and "running_" not in slot.name
        else None
    ),
)


def bindings(task: Plan, candidate: Plan) -> list[Binding]:
    """The ways to read the candidate's weights, likeliest first. It is right if any one makes it right."""
    sources = [
        slot
        for slot in slots_of(task)
        if slot.origin == _RANDOM or slot.needs_randomising or slot.holder == Weight.HOLDER_INIT_ARGUMENT
    ]
    targets = slots_of(candidate)
    pairs = _match(sources, targets)
    readings = itertools.product((False, True), (pairs, _at_their_origins(pairs, targets)), (False, True))
    found: list[Binding] = []
    for before_folding, reading, turn_squares in readings:
        if (binding := _binding(reading, sources, targets, before_folding, turn_squares)) not in found:
            found.append(binding)
    return found


def _at_their_origins(pairs: dict[Slot, Slot], targets: Sequence[Slot]) -> dict[Slot, Slot]:
    """For a name that `__init__` gives to a changed copy, such as the transpose: the original weight."""
    free = {target.buffer: target for target in targets if not target.derived and target not in pairs}

    def origin(target: Slot, source: Slot) -> Slot:
        found = [free[index] for index in target.ancestors if index in free]
        found = [slot for slot in found if slot.squeezed == source.squeezed]
        return found[0] if len(found) == 1 else target

    return {origin(target, source): source for target, source in pairs.items()}


def _match(sources: Sequence[Slot], targets: Sequence[Slot]) -> dict[Slot, Slot]:
    """Maps a candidate's slot to a reference's. Equal names settle it, as they do in `load_state_dict`."""
    pairs: dict[Slot, Slot] = {}

    def pair_up(source_key: _Key, target_key: _Key, with_derived: bool = False) -> None:
        taken = set(pairs.values())
        waiting: dict[Hashable, deque[Slot]] = defaultdict(deque)
        for source in sources:
            if source not in taken and (key := source_key(source)) is not None:
                waiting[key].append(source)
        for target in targets:
            is_open = target not in pairs and (with_derived or not target.derived)
            if is_open and (queue := waiting.get(target_key(target))):
                pairs[target] = queue.popleft()

    def name_key(slot: Slot) -> Hashable:
        return (slot.name, slot.squeezed) if slot.name else None

    pair_up(name_key, name_key, with_derived=True)
    for key in _BY_ORDER:
        pair_up(key, key)
    pair_up(lambda slot: slot.shape[::-1] if _is_matrix(slot) else None, lambda s: _is_matrix(s) and s.shape)
    return pairs


def _is_matrix(slot: Slot) -> bool:
    return slot.is_parameter and len(slot.shape) == 2


def _binding(
    pairs: dict[Slot, Slot],
    sources: Sequence[Slot],
    targets: Sequence[Slot],
    before_folding: bool,
    turn_squares: bool,
) -> Binding:
    """With `before_folding`, a weight goes in before `__init__` changes it in place, say to fold a scale.

    With `turn_squares`, square matrices under new names go in transposed, which their shapes can't show.
    """

    def is_turned(target: Slot, source: Slot) -> bool:
        is_renamed_square = (
            _is_matrix(target) and len(set(target.shape)) == 1 and target.name not in ("", source.name)
        )
        return source.squeezed != target.squeezed or (
            turn_squares and is_renamed_square and _is_matrix(source)
        )

    substitutions = (
        Substitution(
            reference_weight=source.index,
            candidate_weight=target.index,
            transposed=is_turned(target, source),
            after_steps=target.filled_after if before_folding else target.finished_after,
        )
        for target, source in sorted(pairs.items(), key=lambda pair: pair[0].index)
    )
    taken = set(pairs.values())

    def left_over(slots: Sequence[Slot], matched: Callable[[Slot], bool]) -> tuple[str, ...]:
        return tuple(
            f"{s.name} {list(s.shape)}" for s in slots if s.name and s.is_parameter and not matched(s)
        )

    return Binding(
        tuple(substitutions),
        unmatched_reference=left_over(sources, taken.__contains__),
        unmatched_candidate=left_over(targets, lambda slot: slot in pairs or slot.derived),
    )
