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
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

from env_service.markup import without_markup
from env_service.sql.runner import Rows
from env_service.sql.worker import Cell

MAX_ANSWER_CHARS = 20_000
FLOAT_TOLERANCE = 0.01
_MAX_REORDERED_COLUMNS = 4

_NUMBER = re.compile(r"([-+]?)[$€£]?((?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3})?) ?%?")
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]+", re.MULTILINE)
# Between the values of a row, as in "A=1", "A - 1" and "A 1".
_IN_A_ROW = r"[\t=]|: |(?<=\D):| [-\u2013\u2014] |(?<=[^\s,]) (?=-?[\d.,]+%?(?:[\n;]|, |$))"
_SEPARATORS = [
    re.compile(marks)
    for marks in (
        *(r"\n", r"[\n|]", r"[\n|;]", r"[\n|;]|, ", r"[\n|;,]", r"[\n|;,]|: "),
        *(rf"[\n|;]|, |{_IN_A_ROW}", rf"[\n|;,]|{_IN_A_ROW}"),
    )
]
_SENTENCE = re.compile(r"[A-Z]\S*+(?: \S++){2,}+(?<=[.!])")
_TABLE_HEADING = re.compile(r"\A.*\n(?=.*\|)(?=.*--)[ :|-]++\n")
# Models copy the prompt's "<value>", as brackets or as tags.
_ANGLE_BRACKETS = re.compile(r"</?(?:value|answer)>|<([^<>]+)>")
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
    wholes = {tuple(_value(piece, str) for piece in whole.split(",")): whole for whole in with_commas}
    readings = {tuple(cells) for text in {answer.strip(), _bare(answer)} for cells in _readings(text)}
    most_pieces = count + sum(cell.count(",") for row in gold for cell in row if isinstance(cell, str))
    readings |= {_rejoin(cells, wholes) for cells in readings if count < len(cells) <= most_pieces}
    return any(_matches(cells, gold) for cells in readings if len(cells) == count)


def _bare(answer: str) -> str:
    """Without the sentences that explain it on later lines, a Markdown table's heading, or markup."""
    lines = answer.strip().split("\n")
    while len(lines) > 1 and _SENTENCE.fullmatch(lines[-1].strip()):
        lines.pop()
    return without_markup(_ANGLE_BRACKETS.sub(r"\1", _TABLE_HEADING.sub("", "\n".join(lines))))


def _readings(answer: str) -> Iterator[list[str]]:
    """The answer as a flat list of values, row after row."""
    yield [answer]
    yield from _as_literal(answer)
    # As QUERY shows rows, in which a value may be empty.
    yield re.split(r"[\n|]", answer)
    bare = answer.removesuffix(".").removeprefix("[").removesuffix("]")
    unbracketed = re.sub(r"[][(){}]", "", answer)
    before_and, _, last = answer.rpartition(" and ")
    for text in {answer, bare, unbracketed, _BULLET.sub("", answer), f"{before_and}, {last}"}:
        for separator in _SEPARATORS:
            yield [cell for cell in separator.split(text) if cell.strip()]
        with suppress(csv.Error):
            yield [cell for row in csv.reader(text.splitlines(), skipinitialspace=True) for cell in row]


def _as_literal(answer: str) -> list[list[str]]:
    """The readings of a JSON or Python collection."""
    for parse in (lambda: json.loads(answer, parse_float=str), lambda: ast.literal_eval(answer)):
        # Whatever a parser raises, the answer is no literal: a status would let it escape its reward.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            if isinstance(parsed := parse(), list | tuple | set | dict):
                # In a list of objects, the keys may be the columns' names.
                unnamed = [list(row.values()) if isinstance(row, dict) else row for row in parsed]
                forms = [parsed, unnamed] if isinstance(parsed, list) else [parsed]
                return [list(_flatten(form)) for form in forms]
    return []


def _flatten(parsed: object) -> Iterator[str]:
    if isinstance(parsed, list | tuple | set | dict):
        for item in parsed.items() if isinstance(parsed, dict) else parsed:
            yield from _flatten(item)
    else:
        yield str(parsed)


def _rejoin(cells: Sequence[str], wholes: Mapping[tuple[Value, ...], str]) -> tuple[str, ...]:
    """Mends gold values, such as "Paris, Texas", that a plain comma list has split."""
    values = tuple(_value(cell, str) for cell in cells)
    sizes = sorted(set(map(len, wholes)), reverse=True)
    mended, start = [], 0
    while start < len(cells):
        size = next((size for size in sizes if values[start : start + size] in wholes), 1)
        mended.append(wholes.get(values[start : start + size], cells[start]))
        start += size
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
