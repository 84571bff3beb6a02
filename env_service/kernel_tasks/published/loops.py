"""Estimates how many operators a reference runs.

Many references loop in Python over sequences, tokens and heads. At their larger workloads that is millions of
operators, far more than a plan holds.
"""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress

from env_service.kernel_tasks.published.arithmetic import evaluate
from env_service.kernel_tasks.published.schema import Definition

_OPERATIONS = (ast.Call, ast.BinOp, ast.Subscript)


class Loops:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._functions = [
            node for node in definition.tree.body if isinstance(node, ast.FunctionDef) and node.name == "run"
        ]
        nodes = [node for function in self._functions for node in ast.walk(function)]
        self._assignments = [node for node in (*definition.tree.body, *nodes) if isinstance(node, ast.Assign)]
        self.exist = any(isinstance(node, ast.For) for node in nodes)

    def operators(self, sizes: Mapping[str, int], sequences: int, tokens: int) -> int:
        """A loop of unknown length is taken to go over sequences, and one inside it over their tokens."""
        known = self._known_numbers(sizes)

        def count(node: ast.AST, depth: int) -> int:
            if not isinstance(node, ast.For):
                return isinstance(node, _OPERATIONS) + sum(
                    count(each, depth) for each in ast.iter_child_nodes(node)
                )
            guess = sequences if depth == 0 else math.ceil(tokens / max(1, sequences))
            return _trips(node.iter, known, guess) * sum(count(each, depth + 1) for each in node.body)

        return sum(count(function, 0) for function in self._functions) if self.exist else 0

    def _known_numbers(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The axes, and the reference's own names for them, as in `B, T, _ = q.shape`."""
        known = dict(sizes)
        shapes = {name: tensor.sized(sizes) for name, tensor in self._definition.inputs.items()}
        for assignment in self._assignments:
            match assignment.targets[0], assignment.value:
                case ast.Tuple(targets), ast.Attribute(ast.Name(tensor), "shape"):
                    pairs = zip(targets, shapes.get(tensor, ()), strict=False)
                    known |= {target.id: size for target, size in pairs if isinstance(target, ast.Name)}
                case (
                    ast.Name(name),
                    ast.Subscript(ast.Attribute(ast.Name(tensor), "shape"), ast.Constant(int(index))),
                ) if index < len(shapes.get(tensor, ())):
                    known[name] = shapes[tensor][index]
                case ast.Name(name), value:
                    with suppress(ValueError, OverflowError):
                        known[name] = int(evaluate(value, known))
        return known


def _trips(iterated: ast.expr, known: Mapping[str, int], guess: int) -> int:
    def number(node: ast.expr, otherwise: int) -> int:
        try:
            return max(1, int(evaluate(node, known)))
        except (ValueError, OverflowError):
            return otherwise

    match iterated:
        case ast.Call(ast.Name("range"), [stop] | [_, stop]):
            return number(stop, guess)
        case ast.Call(ast.Name("range"), [_, stop, step]):
            return math.ceil(number(stop, guess) / number(step, 1))
    return 1
