"""Evaluates a model's arithmetic exactly, in time and depth bounded by the limits below."""

import operator
import re
from collections import deque
from dataclasses import dataclass
from fractions import Fraction

MAX_CHARS = 300
MAX_DEPTH = 20

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_LOOSEST_FIRST = (("+", "-"), ("*", "/"))
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_SPELLINGS = {
    **dict.fromkeys((*"xX\u00d7\u00b7\u2217\u22c5\u2715\u2716\u2022", r"\times", r"\cdot", r"\ast"), "*"),
    **dict.fromkeys((*"\u00f7\u2215\u2044", r"\div"), "/"),
    **dict.fromkeys((r"\dfrac", r"\tfrac"), r"\frac"),
}
# LaTeX commands that only set the size of what follows.
_SIZES = re.compile(r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])")
_TOKEN = re.compile(r"[0-9]+|\\[a-z]+|\S")


class BadExpression(ValueError):
    """The text has no value. The message is for the model."""


@dataclass(frozen=True)
class Evaluated:
    """An expression's exact value, and the numbers in it."""

    value: Fraction
    numbers: tuple[int, ...]


def evaluate(text: str) -> Evaluated:
    """The value of whole numbers joined by + - * / and brackets, and the numbers used."""
    if len(text) > MAX_CHARS:
        raise BadExpression(f"it is longer than {MAX_CHARS} characters")
    parser = _Parser([_SPELLINGS.get(token, token) for token in _TOKEN.findall(_SIZES.sub(" ", text))])
    try:
        value = parser.chain(level=0, depth=0)
    except ZeroDivisionError:
        raise BadExpression("it divides by zero") from None
    if parser.tokens:
        raise BadExpression(f"expected one of + - * / but found {parser.tokens[0]!r}")
    return Evaluated(value, tuple(parser.numbers))


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = deque(tokens)
        self.numbers: list[int] = []
        self._after_bracket = False

    def chain(self, level: int, depth: int) -> Fraction:
        """Operands joined by the operators of one precedence level."""
        if level == len(_LOOSEST_FIRST):
            return self._operand(depth)
        value = self.chain(level + 1, depth)
        while sign := self._operator(_LOOSEST_FIRST[level]):
            value = OPERATORS[sign](value, self.chain(level + 1, depth))
        return value

    def _operator(self, signs: tuple[str, ...]) -> str | None:
        """Takes the next token if it is one of these. "3(1 + 2)" and "(1 + 2)3" have an unwritten "*"."""
        if not self.tokens:
            return None
        following = self.tokens[0]
        if following in signs:
            return self.tokens.popleft()
        unwritten = following in ("(", "[") or (self._after_bracket and following.isdigit())
        return "*" if unwritten and "*" in signs else None

    def _operand(self, depth: int) -> Fraction:
        if depth > MAX_DEPTH:
            raise BadExpression(f"it is nested more than {MAX_DEPTH} deep")
        if not self.tokens:
            raise BadExpression("it ends where a number was expected")
        token, self._after_bracket = self.tokens.popleft(), False
        if token.isascii() and token.isdigit():
            self.numbers.append(int(token))
            return Fraction(int(token))
        if token == "-":
            return -self._operand(depth + 1)
        if token == r"\frac":
            return self._operand(depth + 1) / self._operand(depth + 1)
        if token not in _CLOSERS:
            raise BadExpression(f"expected a number but found {token!r}")
        value = self.chain(0, depth + 1)
        if not self.tokens or self.tokens.popleft() != _CLOSERS[token]:
            raise BadExpression(f"a {token!r} is not closed")
        self._after_bracket = token != "{"
        return value
