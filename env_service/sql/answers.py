"""Judges an answer, as a model typed it, against the gold rows.

The answer is read in each way that it may be meant. A reading must match the gold rows one to one, so an
answer gains nothing by listing more values.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from env_service.sql.readings import readings
from env_service.sql.runner import Rows
from env_service.sql.values import Value, is_same, read_value
from env_service.sql.worker import Cell

MAX_ANSWER_CHARS = 20_000
_MAX_REORDERED_COLUMNS = 4
_COLUMN_NAME = re.compile(r"(?!null$)[^\W\d][^\d]*")


@dataclass(frozen=True)
class Gold:
    """What a right answer holds."""

    rows: Rows
    # The names of the columns, which an answer may repeat as a heading.
    columns: Sequence[str] = ()
    # Where order counts, the sizes of the runs of rows that tie, and so may come in any order. Else empty.
    ties: Sequence[int] = ()

    @cached_property
    def digest(self) -> int:
        """Changes when the right answer does."""
        rows = list(map(repr, self.rows))
        text = repr((rows if self.ties else sorted(rows), list(self.ties)))
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def is_right(answer: str, gold: Gold) -> bool:
    """Whether some reading of the answer is the gold rows, with no value more or less."""
    if len(answer) > MAX_ANSWER_CHARS:
        return False
    width = len(gold.rows[0])
    count = len(gold.rows) * width
    texts = [cell for row in gold.rows for cell in row if isinstance(cell, str)]
    wholes = {
        tuple(read_value(piece, str) for piece in text.split(",")): text for text in texts if "," in text
    }
    found = readings(answer, one_value=count == 1)
    if "\n" in answer:
        found |= {cells[width:] for cells in found if len(cells) > count and _is_heading(cells[:width], gold)}
    most_pieces = count + sum(text.count(",") for text in texts)
    found |= {_rejoin(cells, wholes) for cells in found if count < len(cells) <= most_pieces}
    return any(_matches(cells, gold) for cells in found if len(cells) == count)


def _is_heading(cells: Sequence[str], gold: Gold) -> bool:
    """Whether these cells name the columns. A wrong row must never pass for a heading."""
    names = [str(read_value(cell, str)) for cell in cells]
    if names == [read_value(column, str) for column in gold.columns]:
        return True
    # Words where a row would have a number.
    has_numbers = any(_kind(column) is not str for column in zip(*gold.rows, strict=True))
    return has_numbers and len(names) > 1 and all(map(_COLUMN_NAME.fullmatch, names))


def _rejoin(cells: Sequence[str], wholes: Mapping[tuple[Value, ...], str]) -> tuple[str, ...]:
    """Mends gold values, such as "Paris, Texas", that a plain comma list has split."""
    values = tuple(read_value(cell, str) for cell in cells)
    sizes = sorted(set(map(len, wholes)), reverse=True)
    mended, start = [], 0
    while start < len(cells):
        size = next((size for size in sizes if values[start : start + size] in wholes), 1)
        mended.append(wholes.get(values[start : start + size], cells[start]))
        start += size
    return tuple(mended)


def _matches(cells: Sequence[str], gold: Gold) -> bool:
    kinds = [_kind(column) for column in zip(*gold.rows, strict=True)]
    ends = list(itertools.accumulate(gold.ties or [len(gold.rows)]))

    def values(rows: Rows, order: Sequence[int]) -> Iterator[Value]:
        """All values, with the rows whose order is free in one fixed order."""
        read = [
            [read_value(row[place], kind) for place, kind in zip(order, kinds, strict=True)] for row in rows
        ]
        for start, end in itertools.pairwise([0, *ends]):
            yield from itertools.chain(*_sorted(read[start:end]))

    expected = list(values(gold.rows, range(len(kinds))))
    given = list(itertools.batched(cells, len(kinds)))
    return any(all(map(is_same, values(given, order), expected)) for order in _column_orders(kinds))


def _kind(column: Sequence[Cell]) -> type[Value]:
    if any(isinstance(cell, str) for cell in column):
        return str
    return float if any(isinstance(cell, float) for cell in column) else Decimal


def _column_orders(kinds: Sequence[type[Value]]) -> Iterator[Sequence[int]]:
    """Where each gold column may stand. A text and a number may change places; two numbers may not."""
    places = range(len(kinds))
    if len(kinds) > _MAX_REORDERED_COLUMNS:
        yield places
        return
    for order in itertools.permutations(places):
        pairs = itertools.combinations(places, 2)
        if all(order[a] < order[b] for a, b in pairs if (kinds[a] is str) == (kinds[b] is str)):
            yield order


def _sorted(rows: list[list[Value]]) -> list[list[Value]]:
    """Orders rows by their exact values first, so that rounding can't pair the wrong ones."""

    def key(row: list[Value]) -> list[tuple[bool, Value]]:
        exact_first = sorted(row, key=lambda value: isinstance(value, float))
        return [(isinstance(value, str), value) for value in exact_first]

    return sorted(rows, key=key)
