"""Builds the kernel's module with the original's weights, however it names, folds or copies them.

Its `__init__` runs twice. The first run shows which operator finishes each weight. In the second, the
original's value goes in right after that operator, so whatever `__init__` computes from it follows.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode

from .compare import tensors_in

# Triton and the kernel's author may both count on the alignment that torch gives a new tensor.
ALIGNMENT_BYTES = 16
_RANDOM, _ONES, _ZEROS, _OTHER = "random", "ones", "zeros", "other"

Build = Callable[[], torch.nn.Module]


def named_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers, and tensors that are plain attributes."""
    attributes = {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, owner in module.named_modules()
        for name, value in vars(owner).items()
        if isinstance(value, torch.Tensor)
    }
    return dict(module.named_parameters()) | dict(module.named_buffers()) | attributes


def is_alike(target: torch.Tensor, source: torch.Tensor) -> bool:
    """Whether a kernel that has `target` could use `source` in its place."""
    ours, theirs = ((each.dtype, each.device, each.shape, each.stride()) for each in (target, source))
    return ours == theirs and source.data_ptr() % ALIGNMENT_BYTES == 0 and torch.equal(target, source)


def point_at(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Gives `target` the memory of `source`. Writes through it do not count as changes to `source`."""
    return target.set_(source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


@dataclass
class _Memory:
    """What `__init__` did to one storage. Steps count operators, from 1."""

    # Its place in the order of creation.
    number: int
    origin: str = _OTHER
    # The numbers of the storages that its contents are computed from.
    ancestors: set[int] = field(default_factory=set)
    # The last step that drew or filled it, and the last that wrote it at all.
    filled: int = 0
    finished: int = 0


@dataclass(frozen=True, eq=False)
class Slot:
    """One weight of a module. It has no name if `__init__` made it and then dropped it."""

    name: str
    is_parameter: bool
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int
    memory: _Memory

    @property
    def squeezed(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size != 1)


class _Watch(TorchDispatchMode):
    """Follows the operators of an `__init__`, and after the given steps writes values into slots."""

    def __init__(self, writes: Mapping[int, Sequence[tuple[Slot, torch.Tensor]]]) -> None:
        super().__init__()
        self._writes = writes
        self._step = 0
        self._memories: dict[torch.UntypedStorage, _Memory] = {}
        self._storages: list[torch.UntypedStorage] = []

    def slot(self, name: str, tensor: torch.Tensor) -> Slot:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        layout = tensor.dtype, tensor.shape, tensor.stride(), int(tensor.storage_offset())
        return Slot(name, is_parameter, *layout, self._memory(tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._step += 1
        for tensor in tensors_in(result):
            is_view = tensor.untyped_storage() in self._memories and not func._schema.is_mutable
            if not is_view:
                self._note_write(func, args, self._memory(tensor))
        for slot, value in self._writes.get(self._step, ()):
            storage = self._storages[slot.memory.number]
            place = torch.empty(0, dtype=slot.dtype, device=storage.device)
            place.set_(storage, slot.offset, slot.shape, slot.strides).copy_(value)
        return result

    def _memory(self, tensor: torch.Tensor) -> _Memory:
        storage = tensor.untyped_storage()
        if storage not in self._memories:
            self._memories[storage] = _Memory(len(self._storages))
            self._storages.append(storage)
        return self._memories[storage]

    def _note_write(self, func: Any, args: Any, memory: _Memory) -> None:
        memory.finished = self._step
        if fill := _fill_of(func, args):
            memory.origin, memory.ancestors, memory.filled = fill, set(), self._step
        else:
            read = [self._memory(tensor) for tensor in tensors_in(args)]
            memory.origin = _RANDOM if any(each.origin == _RANDOM for each in read) else _OTHER
            memory.ancestors = {each.number for each in read}.union(*(each.ancestors for each in read))
            memory.ancestors.discard(memory.number)


def _fill_of(func: Any, args: Any) -> str | None:
    """What an operator fills a tensor with, whatever that held before. None if it computes on values."""
    if torch.Tag.nondeterministic_seeded in func.tags:
        return _RANDOM
    name = func.overloadpacket.__name__.removeprefix("new_").removesuffix("_").removesuffix("_like")
    if name in ("fill", "full") and not isinstance(args[-1], torch.Tensor):
        return {0: _ZEROS, 1: _ONES}.get(args[-1], _OTHER)
    return {"ones": _ONES, "zeros": _ZEROS, "zero": _ZEROS, "empty": _OTHER}.get(name)


def watched(
    build: Build, writes: Mapping[int, Sequence[tuple[Slot, torch.Tensor]]] | None = None
) -> tuple[torch.nn.Module, list[Slot]]:
    """The module that `build` makes, and its weights in the order of their creation."""
    watch, made = _Watch(writes or {}), []

    def note_parameter(owner: object, name: str, parameter: torch.Tensor | None) -> None:
        if parameter is not None:
            made.append(watch.slot("", parameter))

    with register_module_parameter_registration_hook(note_parameter), watch:
        module = build()
    slots: dict[tuple[int, int], Slot] = {}
    for slot in (*itertools.starmap(watch.slot, named_tensors(module).items()), *made):
        slots.setdefault((slot.memory.number, slot.offset), slot)
    return module, [slots[key] for key in sorted(slots)]


def with_weights(
    build: Build, sources: Sequence[Slot], values: Mapping[str, torch.Tensor]
) -> Iterator[tuple[torch.nn.Module, dict[str, str]]]:
    """Builds the module once for each way to read its weights, the likeliest first.

    `sources` are the original's slots, and `values` its tensors by name. With each module comes the name of
    the original's tensor that went into each of its own.
    """
    targets = watched(build)[1]
    weights = {target.memory.number for target in targets}
    underived = [target for target in targets if not target.memory.ancestors & weights]
    sources = [source for source in sources if source.name in values]
    tried = []
    # A name may have passed to a changed copy, such as the transpose. And `__init__` may change a weight in
    # place, say to fold a scale into it, so that the value has to go in before that.
    for before_folding, named in itertools.product((False, True), (targets, underived)):
        pairs = _match(sources, named, underived)
        steps = {
            target: (before_folding and target.memory.filled) or target.memory.finished for target in pairs
        }
        if (pairs, steps) in tried:
            continue
        tried.append((pairs, steps))
        writes = defaultdict(list)
        for target, source in pairs.items():
            value = values[source.name]
            value = value if source.squeezed == target.squeezed else value.t()
            writes[steps[target]].append((target, value.reshape(target.shape)))
        names = {target.name: source.name for target, source in pairs.items() if target.name}
        yield watched(build, writes)[0], names


def _match(sources: Sequence[Slot], named: Sequence[Slot], underived: Sequence[Slot]) -> dict[Slot, Slot]:
    """Maps the kernel's slots to the original's: by name, else by order and shape, else transposed."""
    pairs: dict[Slot, Slot] = {}

    def pair_up(
        targets: Sequence[Slot],
        key: Callable[[Slot], Hashable],
        source_key: Callable[[Slot], Hashable] | None = None,
    ) -> None:
        """Pairs slots of equal keys in order. A slot whose key is false takes no part."""
        taken, waiting = set(pairs.values()), defaultdict[Hashable, deque[Slot]](deque)
        for source in sources:
            if source not in taken and (found := (source_key or key)(source)):
                waiting[found].append(source)
        for target in targets:
            if target not in pairs and (queue := waiting.get(key(target))):
                pairs[target] = queue.popleft()

    def is_matrix(slot: Slot) -> bool:
        return slot.is_parameter and len(slot.shape) == 2

    def is_weight(slot: Slot) -> bool:
        """False for masks and tables, which two modules may well fill differently."""
        return slot.is_parameter or slot.memory.origin != _OTHER

    pair_up(named, lambda slot: slot.name and (slot.name, slot.squeezed))
    pair_up(underived, lambda slot: is_weight(slot) and (slot.shape, slot.is_parameter, slot.memory.origin))
    pair_up(underived, lambda s: is_weight(s) and (s.squeezed, s.is_parameter, s.memory.origin))
    pair_up(underived, lambda slot: slot.is_parameter and (slot.squeezed, True))
    # A weight that is kept in a buffer. A statistic is never one.
    pair_up(underived, lambda s: is_weight(s) and "running_" not in s.name and (s.squeezed, s.memory.origin))
    pair_up(underived, lambda slot: is_matrix(slot) and slot.shape, lambda s: is_matrix(s) and s.shape[::-1])
    return pairs
