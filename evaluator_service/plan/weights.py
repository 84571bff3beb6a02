"""Decides which of the reference's weights go into which of the candidate's."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import base_name, is_random
from kernel_env.v1.plan_pb2 import Operator, Plan, Weight
from kernel_env.v1.workers_pb2 import Substitution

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
    # Computed from another weight, so it follows that one.
    derived: bool
    # Steps of `__init__` up to its last write, and up to its last draw or fill.
    finished_after: int
    filled_after: int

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
    derived: set[int] = set()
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
        weighty = {source for source in sources if source in weight_buffers or source in derived}
        for target in targets:
            finished[target] = count
            if step.HasField("allocate"):
                continue
            origins[target] = fill or inherited
            if fill:
                filled[target] = count
                derived.discard(target)
            elif any(other != target for other in weighty):
                derived.add(target)
    return [
        Slot(
            index=index,
            name=weight.name,
            shape=tuple(weight.view.shape),
            dtype=weight.view.dtype,
            holder=weight.holder,
            origin=origins.get(buffer := weight.view.buffer, _OTHER),
            derived=buffer in derived,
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
    by_name, by_order = _match(sources, targets, use_names=True), _match(sources, targets, use_names=False)
    found = [_binding(by_name, sources, targets, before_folding=False)]
    for pairs, before_folding in ((by_order, False), (by_name, True)):
        binding = _binding(pairs, sources, targets, before_folding)
        if len(pairs) >= len(by_name) and binding not in found:
            found.append(binding)
    return found


def _match(sources: Sequence[Slot], targets: Sequence[Slot], use_names: bool) -> dict[Slot, Slot]:
    """Maps a candidate's slot to a reference's."""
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
        by_name = use_names or slot.holder == Weight.HOLDER_INIT_ARGUMENT
        return (slot.name, slot.squeezed) if slot.name and by_name else None

    pair_up(name_key, name_key, with_derived=True)
    for key in _BY_ORDER:
        pair_up(key, key)
    pair_up(lambda slot: slot.shape[::-1] if _is_matrix(slot) else None, lambda s: _is_matrix(s) and s.shape)
    return pairs


def _is_matrix(slot: Slot) -> bool:
    return slot.is_parameter and len(slot.shape) == 2


def _binding(
    pairs: dict[Slot, Slot], sources: Sequence[Slot], targets: Sequence[Slot], before_folding: bool
) -> Binding:
    """With `before_folding`, a weight goes in before `__init__` changes it in place, say to fold a scale."""
    substitutions = (
        Substitution(
            reference_weight=source.index,
            candidate_weight=target.index,
            transposed=source.squeezed != target.squeezed,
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
