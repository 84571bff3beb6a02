"""Reads Python files without running them."""

import ast
import os
import re
from importlib.util import decode_source
from pathlib import Path

from kernel_env.task_text import parse_python
from kernel_env.text_files import refuse_wide_encoding
from kernel_env.verdicts import MAX_CODE_BYTES

_MODEL_CLASS = re.compile(rb"^class Model\b", re.MULTILINE)


def read_python(path: str | Path) -> str:
    """The text as Python itself would read it."""
    return decode_source(refuse_wide_encoding(Path(path).read_bytes()))


def bound_names(node: ast.AST) -> set[str]:
    """The names that a module's own statements bind, with "*" for an import of everything."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Name(name, ast.Store()):
            return {name}
        case ast.alias(name, renamed):
            return {renamed or name.partition(".")[0]}
    return {name for child in ast.iter_child_nodes(node) for name in bound_names(child)}


def lacks_model(path: str) -> bool:
    """Whether the file is sound Python without a `Model`. An empty or broken one fails later, as a task."""
    # A pipe can be read only once, and opening one may wait.
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            data = file.read(MAX_CODE_BYTES + 1)
        # Nearly every task ends here, unparsed, which keeps a large folder quick to list.
        if _MODEL_CLASS.search(data) or len(data) > MAX_CODE_BYTES or not data.strip():
            return False
        return not {"Model", "*"} & bound_names(parse_python(decode_source(refuse_wide_encoding(data))))
    except (OSError, SyntaxError, UnicodeError, LookupError, RecursionError):
        return False
