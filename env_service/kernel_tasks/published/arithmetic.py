"""Works out a definition's expressions over its axes, without running any of its text."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from kernel_env.task_text import parse_python

_MAX_CHARS = 500
_MAX_EXPONENT = 64
_MAX_VALUE = 2**63
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class NotArithmetic(ValueError):
    """The expression needs more than numbers and axes, such as a tensor's values."""


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> ast.expr:
    try:
        match parse_python(text.strip()).body if len(text) <= _MAX_CHARS else None:
            case [ast.Expr(expression)]:
                return expression
    except SyntaxError:
        pass
    raise NotArithmetic(f"{text[:80]!r} is not an expression")


def names_in(expression: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(expression) if isinstance(node, ast.Name)]


def evaluate(node: ast.expr, sizes: Mapping[str, int]) -> float:
    """Raises NotArithmetic, or another ValueError for a sum that has no result."""
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name) if name in sizes:
            return sizes[name]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _apply(op, evaluate(operand, sizes))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _apply(op, evaluate(left, sizes), evaluate(right, sizes))
        case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
            values = [evaluate(each, sizes) for each in (left, *others)]
            return all(_apply(op, *values[index : index + 2]) for index, op in enumerate(ops))
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)([evaluate(part, sizes) for part in parts])
    raise NotArithmetic(f"{ast.unparse(node)[:80]!r} is not arithmetic on axes")


def is_broken(constraint: str, sizes: Mapping[str, int]) -> bool:
    """False for a constraint that sizes alone can't decide."""
    try:
        return not evaluate(parse_expression(constraint), sizes)
    except NotArithmetic:
        return False
    except ValueError:
        return True


def _apply(op: ast.AST, *values: float) -> float:
    if max(map(abs, values)) > _MAX_VALUE or (isinstance(op, ast.Pow) and abs(values[1]) > _MAX_EXPONENT):
        raise ValueError("a size is too large")
    try:
        result = _OPERATORS[type(op)](*values)
    except ArithmeticError as error:
        raise ValueError(f"a size can't be worked out: {error}") from error
    if not isinstance(result, int | float):
        raise ValueError("a size is not a real number")
    return result
