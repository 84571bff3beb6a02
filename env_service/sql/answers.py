"""Judges an answer, as a model typed it, against the gold rows.

The answer is read in each way that it may be meant. A reading must match the gold rows one to one, so an
answer gains nothing by listing more values.
"""

import ast
import csv
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial

from env_service.sql.runner import Rows
from env_service.sql.worker import Cell

MAX_ANSWER_CHARS = 20_000
FLOAT_TOLERANCE = 0.01
_MAX_REORDERED_COLUMNS = 4

_NUMBER = re.compile(r"([-+]?)[$€£]?((?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3})?) ?%?")
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]+", re.MULTILINE)
_SEPARATORS = [
    re.compile(marks) for marks in (r"\n", r"[\n|]", r"[\n|;]", r"[\n|;]|, ", r"[\n|;,]", r"[\n|;,]|: ")
]
_SENTENCE = re.compile(r"[A-Z]\S*+(?: \S++){2,}+(?<=[.!])")
# Models copy the brackets of the prompt's "<value>".
_BOXED = re.compile(r"<(.+)>|\$?\\boxed\{(.+)\}\$?\.?", re.DOTALL)
_WRAPPING = " \"'`*"
# Curly quotes and the minus sign.
_TYPESET = str.maketrans("\u2018\u2019\u201c\u201d\u2212", "''\"\"-")

# A value in the form in which it is compared. Only a float has a tolerance.
Value = str | Decimal | float


def is_right(answer: str, gold: Rows) -> bool:
    if len(answer) > MAX_ANSWER_CHARS:
        return False
    count = len(gold) * len(gold[0])
    with_commas = {cell for row in gold for cell in row if isinstance(cell, str) and "," in cell}
    readings = {tuple(cells) for text in {answer.strip(), _bare(answer)} for cells in _readings(text)}
    if with_commas:
        readings |= {_rejoin(cells, with_commas) for cells in readings}
    return any(_matches(cells, gold) for cells in readings if len(cells) == count)


def _bare(answer: str) -> str:
    """Without the sentences that explain it on later lines, or a box around it."""
    lines = answer.strip().split("\n")
    while len(lines) > 1 and _SENTENCE.fullmatch(lines[-1].strip()):
        lines.pop()
    text = "\n".join(lines).strip()
    return (boxed[1] or boxed[2]) if (boxed := _BOXED.fullmatch(text)) else text


def _readings(answer: str) -> Iterator[list[str]]:
    """The answer as a flat list of values, row after row."""
    yield [answer]
    for parse in (partial(json.loads, parse_float=str), ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(parsed := parse(answer), list | tuple | dict):
                yield list(_flatten(parsed))
                break
    bare = answer.removesuffix(".").removeprefix("[").removesuffix("]")
    unbracketed = re.sub(r"[][()]", "", answer)
    before_and, _, last = answer.rpartition(" and ")
    for text in {answer, bare, unbracketed, _BULLET.sub("", answer), f"{before_and}, {last}"}:
        for separator in _SEPARATORS:
            yield [cell for cell in separator.split(text) if cell.strip()]
        with suppress(csv.Error):
            yield [cell for row in csv.reader(text.splitlines(), skipinitialspace=True) for cell in row]


def _flatten(parsed: object) -> Iterator[str]:
    if isinstance(parsed, list | tuple | dict):
        for item in parsed.items() if isinstance(parsed, dict) else parsed:
            yield from _flatten(item)
    else:
        yield str(parsed)


def _rejoin(cells: Sequence[str], with_commas: set[str]) -> tuple[str, ...]:
    """Mends gold values, such as "Paris, Texas", that a plain comma list has split in two."""
    wholes = {tuple(_value(piece, str) for piece in whole.split(",")): whole for whole in with_commas}
    mended: list[str] = []
    for cell in cells:
        if mended and (whole := wholes.get((_value(mended[-1], str), _value(cell, str)))):
            mended[-1] = whole
        else:
            mended.append(cell)
    return tuple(mended)


def _matches(cells: Sequence[str], gold: Rows) -> bool:
    kinds = [_kind(column) for column in zip(*gold, strict=True)]
    expected = _sorted([[_value(cell, kind) for cell, kind in zip(row, kinds, strict=True)] for row in gold])
    for order in _column_orders(kinds):
        given = _sorted(
            [
                [_value(cells[start + place], kind) for place, kind in zip(order, kinds, strict=True)]
                for start in range(0, len(cells), len(kinds))
            ]
        )
        if all(map(_same, itertools.chain(*given), itertools.chain(*expected))):
            return True
    return False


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


def _value(cell: Cell, kind: type[Value]) -> Value:
    text = " ".join(unicodedata.normalize("NFC", str(cell)).translate(_TYPESET).casefold().split())
    text = text.strip(_WRAPPING).removesuffix(".").strip(_WRAPPING) or text
    if kind is not str and (number := _NUMBER.fullmatch(text)):
        return kind(number[1] + number[2].replace(",", ""))
    return "null" if text == "none" else text


def _sorted(rows: list[list[Value]]) -> list[list[Value]]:
    """Orders rows by their exact values first, so that rounding can't pair the wrong ones."""

    def key(row: list[Value]) -> list[tuple[bool, Value]]:
        exact_first = sorted(row, key=lambda value: isinstance(value, float))
        return [(isinstance(value, str), value) for value in exact_first]

    return sorted(rows, key=key)


def _same(given: Value, expected: Value) -> bool:
    if isinstance(given, float) and isinstance(expected, float):
        return math.isfinite(given) and abs(given - expected) <= FLOAT_TOLERANCE * abs(expected) + 1e-12
    return given == expected
