"""Suggests the ids that a mistyped one may have meant."""

import heapq
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

_SUGGESTIONS = 3
# Comparing with one id takes microseconds, and a service may hold 100,000.
_MAX_COMPARED = 200


class NearIds:
    """Finds the ids that share the most runs of three letters with a given one."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids

    def find(self, wanted: str) -> list[str]:
        """Up to three ids, the nearest first."""
        wanted = wanted.lower().removesuffix(".py")
        padded = f"/{wanted}_"
        runs = {padded[start : start + 3] for start in range(len(padded) - 2)}

        def likeness(task_id: str) -> tuple[int, int]:
            return sum(map(f"/{task_id.lower()}_".__contains__, runs)), -len(task_id)

        nearest = heapq.nlargest(_SUGGESTIONS, self._candidates(wanted), key=likeness)
        return [task_id for task_id in nearest if likeness(task_id)[0] > 0.4 * len(runs)]

    def _candidates(self, wanted: str) -> Sequence[str]:
        """Of many ids, some that hold a piece of the wanted name: a typing mistake leaves a piece whole."""
        if len(self._ids) <= _MAX_COMPARED:
            return self._ids
        name = wanted.rpartition("/")[2]
        pieces = (name, name[: len(name) // 2], name[len(name) // 2 :], name[: len(name) // 3])
        share = _MAX_COMPARED // len(pieces)
        return list(dict.fromkeys(each for piece in pieces for each in islice(self._holding(piece), share)))

    def _holding(self, piece: str) -> Iterator[str]:
        number, start = 0, 0
        while piece and (found := self._lines.find(piece, start)) >= 0:
            number += self._lines.count("\n", start, found)
            yield self._ids[number]
            number, start = number + 1, self._lines.index("\n", found) + 1

    @cached_property
    def _lines(self) -> str:
        """All ids as one text, which `str.find` goes through far faster than a loop would."""
        return "\n".join(self._ids).lower() + "\n"
