"""Reads one value of an answer, and compares it with a gold value."""

import math
import re
import unicodedata
from decimal import Decimal

from env_service.reading.markup import plain_characters
from env_service.sql.prose import HEDGE
from env_service.sql.worker import Cell

FLOAT_TOLERANCE = 0.01
# A sum of floats that is this near to a whole number is that number.
_ROUNDING_ERROR = 1e-12

# A value in the form in which it is compared. Only a float has a tolerance.
type Value = str | Decimal | float

_WRAPPING = " \"'`*"
_NUMBER = re.compile(
    r"(?:(?:[~≈]|\\approx|\\sim|about|around|roughly|exactly|approx(?:\.|imately)?) ?)?"
    r"(?P<sign>[-+]?)(?:(?:us)?[$€£¥₹] ?|(?:usd|eur|gbp) )?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+|\d{1,3}(?: \d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3})?)"
    r"(?:\*\*)? ?(?P<unit>(?:[%°$€£¥]|\^\{?\\circ\}? ?|(?=[^\W\d_]))(?:[^\W\d_]|[ /.'-]){0,40})?"
)
# After a number these are no unit: they make it another number.
_CHANGES_THE_NUMBER = re.compile(
    r"^(?:k|bn|mn|e|x|j)\b|\b(?:hundred|thousand|million|billion|trillion|dozen|lakh|crore)s?\b"
    r"|\b(?:and|half|point|squared|cubed|to|more|less|fewer)\b|^[²³½¼¾]"
)
# "36M" is millions, where "36m" and "36 m" may be metres.
_SCALE_LETTER = re.compile(r"\d ?[MB]\b")


def read_value(cell: Cell, kind: type[Value]) -> Value:
    """The cell as a number of this kind, whatever unit follows it. Anything else stays text."""
    typed = plain_characters(unicodedata.normalize("NFC", str(cell)))
    text = " ".join(typed.casefold().split())
    text = text.strip(_WRAPPING).removesuffix(".").strip(_WRAPPING) or text
    if kind is not str and (number := _NUMBER.fullmatch(text)):
        unit = number["unit"]
        if not (
            unit and (HEDGE.search(unit) or _CHANGES_THE_NUMBER.search(unit) or _SCALE_LETTER.search(typed))
        ):
            return kind(number["sign"] + re.sub("[, ]", "", number["digits"]))
    return "null" if text == "none" else text


def is_same(given: Value, expected: Value) -> bool:
    """A whole number must be exact, also in a REAL column: 1999 is within 1% of 2014, and is another year."""
    if not (isinstance(given, float) and isinstance(expected, float)):
        return given == expected
    if abs(expected - round(expected)) <= _ROUNDING_ERROR * max(abs(expected), 1):
        return given in (expected, round(expected))
    return math.isfinite(given) and abs(given - expected) <= FLOAT_TOLERANCE * abs(expected)
