"""Lists the ways in which the text of an answer may be meant, each as a flat list of values."""

import ast
import csv
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from env_service.reading.fences import UnreadableReply
from env_service.reading.markup import without_markup
from env_service.sql.prose import HEDGE, is_remark

_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]+", re.MULTILINE)
# Between the values of a row, as in "A=1", "A - 1" and "A 1 kg".
_IN_A_ROW = (
    r"[\t=]|: |(?<=\D):| - | ?(?:->|→) ?"
    r"|(?<=[^\s,]) (?=-?\$?[\d.]++(?:,\d{3})*+(?:\.\d++)?%?(?: [a-z]++)?(?:[\n;,]|$))"
)
# As in "2 cancelled".
_AFTER_A_NUMBER = r"(?<=\d) (?=[^\W\d])"
_SEPARATORS = [
    re.compile(marks)
    for marks in (
        *(r"\n", r"[\n|]", r"[\n|;]", r"[\n|;]|, ", r"[\n|;,]", r"[\n|;,]|: "),
        *(rf"[\n|;]|, |{_IN_A_ROW}", rf"[\n|;,]|{_IN_A_ROW}", rf"[\n|;]|, |{_AFTER_A_NUMBER}"),
    )
]
_TABLE_HEADING = re.compile(r"\A.*\n(?=.*\|)(?=.*--)[ :|-]++\n")
# Models copy the prompt's "<value>", as brackets or as tags.
_ANGLE_BRACKETS = re.compile(r"</?(?:value|answer)>|<([^<>]+)>")
# As in "There are 36 orders" and "The cafes are: ...".
_LEAD_IN = re.compile(r"(?:The|There|It|They)\b[^\n:]{0,200}?(?:\b(?:is|are|was|were)\b:?|:)\s+")
# As in "36 (in all)" and "Corner Cup (48 seats)". "Mill Pond (East)" is a name of its own.
_LAST_ASIDE = re.compile(r"(?:(?<=[\d%*]) \(|(?<=\S) \((?=\d))(?=[^()]*?[a-z]{2})[^()]*+\)\Z")


def readings(answer: str, *, one_value: bool) -> set[tuple[str, ...]]:
    """Every reading, row after row. With `one_value`, words in brackets after the value are a remark."""
    bare = _bare(answer)
    texts = {answer.strip(), bare}
    if (lead_in := _LEAD_IN.match(bare)) and not HEDGE.search(lead_in[0]):
        texts.add(bare := _bare(bare[lead_in.end() :]))
    if one_value and (aside := _LAST_ASIDE.search(bare)) and not HEDGE.search(aside[0]):
        texts.add(_bare(bare[: aside.start()]))
    return {tuple(cells) for text in texts for cells in _split(text)}


def _bare(answer: str) -> str:
    """Without the remarks on later lines, a Markdown table's heading, or markup."""
    lines = answer.strip().split("\n")
    while len(lines) > 1 and is_remark(lines[-1]):
        lines.pop()
    try:
        return without_markup(_ANGLE_BRACKETS.sub(r"\1", _TABLE_HEADING.sub("", "\n".join(lines))))
    except UnreadableReply:
        return answer


def _split(answer: str) -> Iterator[list[str]]:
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

    def as_python() -> object:
        tree = ast.parse(answer, mode="eval").body
        # A set would lose the order in which its values were typed.
        return ast.literal_eval(ast.List(tree.elts) if isinstance(tree, ast.Set) else tree)

    for parse in (lambda: json.loads(answer, parse_float=str), as_python):
        # Any error means "not a literal". If it failed the step, a wrong answer could be sent again for free.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            if isinstance(parsed := parse(), list | tuple | dict):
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
