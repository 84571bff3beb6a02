"""Follows `data_ptr()` values into tables and kernel arguments, so that a replay can put real ones there."""

from collections import defaultdict
from collections.abc import Iterable

from evaluator_service.plan.dtypes import ELEMENT_BYTES
from kernel_env.v1.plan_pb2 import LaunchArgument, View

# Each buffer gets a range of addresses of its own, far above any size or index.
_FIRST = 1 << 60
_SPACING = 1 << 41
ONLY_IN_TABLES = (
    "A data_ptr() value goes into a torch operator. Give it to a kernel, or build the table at once, "
    "with torch.tensor([t.data_ptr() for t in tensors], device=...)."
)


class Addresses:
    def __init__(self) -> None:
        self._given_out: set[int] = set()
        # For each buffer that holds addresses, the buffers that they point into.
        self._targets: dict[int, set[int]] = defaultdict(set)

    def of(self, view: View) -> int:
        self._given_out.add(view.buffer)
        return _FIRST + view.buffer * _SPACING + view.offset * ELEMENT_BYTES[view.dtype]

    def is_address(self, number: object) -> bool:
        return type(number) is int and (number - _FIRST) // _SPACING in self._given_out

    def argument(self, number: int) -> LaunchArgument:
        """A pointer if the number is an address, and else the number itself."""
        if not self.is_address(number):
            return LaunchArgument(integer=number % 2**64)
        return LaunchArgument(pointer=_place(*divmod(number - _FIRST, _SPACING)))

    def note(self, holders: Iterable[int], targets: Iterable[int]) -> None:
        if targets := set(targets):
            for holder in holders:
                self._targets[holder] |= targets

    def targets_of(self, holders: Iterable[int]) -> set[int]:
        return set().union(*(self._targets.get(holder, ()) for holder in holders))

    def pointed_at(self, holders: Iterable[int]) -> list[View]:
        return [_place(index, 0) for index in sorted(self.targets_of(holders))]


def _place(buffer: int, offset_bytes: int) -> View:
    """A place in a buffer, as a view of no elements."""
    return View(buffer=buffer, dtype="uint8", offset=offset_bytes, shape=[0], strides=[1])
