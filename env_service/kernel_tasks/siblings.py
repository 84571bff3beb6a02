"""Collects the Python modules that a task imports from its own folder."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from env_service.kernel_tasks.python_files import read_python
from kernel_env.task_text import parse
from kernel_env.verdicts import MAX_MODULES_BYTES

MAX_MODULES = 256

# A task named `random.py` or `torch.py` must not stand in for the library in its neighbours.
_LIBRARIES = sys.stdlib_module_names | {"torch", "triton", "numpy", "einops"}
_IMPORT_LINE = re.compile(r"\b(?:import|from)\b((?:\\\n|.)*)")
_WORD = re.compile(r"\w+")


def sibling_modules(source: str, folder: Path) -> dict[str, str]:
    """What `source` imports from `folder`, directly or not, as `KernelTask.modules` wants it.

    A package is its `__init__.py`, or empty if it has none. Raises ValueError, with the cause, for a module
    that can't be read or lies outside the folder, and past the limits.
    """
    if not _may_import_from(folder, source):
        return {}
    modules: dict[str, str] = {}
    bytes_left = MAX_MODULES_BYTES
    wanted = list(_imported_names(source, package=""))
    while wanted:
        name = wanted.pop()
        if name in modules or not (path := _file_of(name, folder)):
            continue
        bytes_left -= len(name) + _checked_size(name, path, folder)
        if bytes_left < 0 or len(modules) >= MAX_MODULES:
            raise ValueError(f"it imports over {MAX_MODULES} modules, or over 1 MiB, from beside it")
        modules[name] = _read(name, path)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        wanted += _imported_names(modules[name], package)
    return dict.fromkeys((parent for name in modules for parent in _with_parents(name)), "") | modules


def _may_import_from(folder: Path, source: str) -> bool:
    """A quick look, which saves parsing the many tasks that import only libraries."""
    words = set(_WORD.findall(" ".join(_IMPORT_LINE.findall(source)))) - _LIBRARIES
    return any(os.path.exists(f"{folder}/{word}{end}") for word in words for end in (".py", ""))  # noqa: PTH110


def _imported_names(source: str, package: str) -> Iterator[str]:
    """Each module that the imports may name. In `from a import b`, `b` may be a module too."""
    if (tree := parse(source)) is None:
        # The evaluator reports it, with its line.
        return
    parents = package.split(".") if package else []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _with_parents(alias.name)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(parents):
            start = parents[: len(parents) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield from _with_parents(".".join(filter(None, [*start, node.module, alias.name])))


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def _file_of(name: str, folder: Path) -> Path | None:
    parts = name.split(".")
    if parts[0] in _LIBRARIES:
        return None
    stem = folder.joinpath(*parts)
    # Unlike pathlib's on Python 3.12, this test raises nothing for a name that is too long.
    return next(filter(os.path.isfile, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def _checked_size(name: str, path: Path, folder: Path) -> int:
    target = path.resolve()
    if not target.is_relative_to(folder.resolve()) or target.suffix != ".py":
        raise ValueError(f"it imports {name}, a link that leads to no .py file in the task's folder")
    return target.stat().st_size


def _read(name: str, path: Path) -> str:
    try:
        return read_python(path)
    except OSError as error:
        raise ValueError(f"it imports {name}, which can't be read ({error.strerror})") from error
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise ValueError(f"it imports {name}, which is not UTF-8 text ({error})") from error
