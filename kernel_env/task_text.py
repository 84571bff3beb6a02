"""A kernel task's Python as text: what identifies it, and what of it a model may see."""

import ast
import functools
import hashlib
import itertools
import json
import warnings
from collections.abc import Iterable, Mapping

from kernel_env.v1.task_pb2 import KernelTask

HIDDEN_WORKLOADS = "HIDDEN_WORKLOADS"

type _Span = tuple[int, int]


def task_digest(task: KernelTask) -> str:
    """SHA-256, in hex, of the task's source and of the modules beside it."""
    # Stored episodes and searches hold the digest of the source alone for a task without modules.
    text = json.dumps([task.source, sorted(task.modules.items())]) if task.modules else task.source
    return hashlib.sha256(text.encode()).hexdigest()


def shown_modules(task: KernelTask) -> dict[str, str]:
    """The `shown_source` of each module beside the task, in the order of their names."""
    return {name: shown_source(source) for name, source in sorted(task.modules.items())}


def shown_source(source: str) -> str:
    """The source without the statements that build `HIDDEN_WORKLOADS`, and without their comments."""
    return _without_hidden(source) if HIDDEN_WORKLOADS in source else source


def parse_python(source: str) -> ast.Module:
    """Raises SyntaxError for whatever Python can't parse, and prints no warning about the source."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


def parse(source: str) -> ast.Module | None:
    """The syntax tree, or None for text that is not Python."""
    try:
        return parse_python(source)
    except SyntaxError:
        return None


def with_replaced(source: str, replacements: Mapping[ast.stmt, str]) -> str:
    """The source with other text in place of some statements of its syntax tree."""
    text = _Text(source)
    return text.spliced((text.span(statement), new) for statement, new in replacements.items())


@functools.lru_cache(maxsize=256)
def _without_hidden(source: str) -> str:
    source = source.removeprefix("\ufeff")
    if (module := parse(source)) is None:
        # There is no telling where the statement ends.
        return source.partition(HIDDEN_WORKLOADS)[0]
    text, cuts = _Text(source), []
    for before, statement, after in zip(
        [None, *module.body], module.body, [*module.body[1:], None], strict=False
    ):
        if not _builds_hidden(statement):
            continue
        above, last = (before.end_lineno or 0) if before else 0, statement.end_lineno or 0
        if above == statement.lineno or (after and after.lineno == last):
            # A semicolon joins it to a statement that stays.
            cuts.append((text.span(statement), "pass"))
            continue
        first = statement.lineno
        while first - 1 > above and text.lines[first - 2].lstrip().startswith(b"#"):
            first -= 1
        cuts.append(((text.starts[first - 1], text.starts[last]), ""))
    return text.spliced(cuts)


def _builds_hidden(statement: ast.stmt) -> bool:
    """Also true for `+=`, and for a whole loop that appends to the list."""
    return not isinstance(statement, ast.FunctionDef | ast.ClassDef) and any(
        isinstance(node, ast.Name) and node.id == HIDDEN_WORKLOADS for node in ast.walk(statement)
    )


class _Text:
    """Source as UTF-8, since that is what a syntax tree's columns count."""

    def __init__(self, source: str) -> None:
        self._data = source.encode()
        self.lines = self._data.splitlines(keepends=True)
        self.starts = [0, *itertools.accumulate(map(len, self.lines))]

    def span(self, node: ast.stmt) -> _Span:
        end = self.starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return self.starts[node.lineno - 1] + node.col_offset, end

    def spliced(self, edits: Iterable[tuple[_Span, str]]) -> str:
        pieces, position = [], 0
        for (start, end), new in sorted(edits):
            pieces += [self._data[position:start], new.encode()]
            position = end
        return b"".join([*pieces, self._data[position:]]).decode()
