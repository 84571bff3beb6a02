"""Moves the modules beside a task into its exported package.

Left under their own names, they would be missing where the package is used, or clash with the user's.
"""

import ast
import keyword
from collections.abc import Collection, Mapping

from kernel_env.errors import SetupError
from kernel_env.task_text import parse, with_replaced

FOLDER = "beside"


def task_files(source: str, modules: Mapping[str, str]) -> dict[str, str]:
    """`original.py` and the modules by their paths, with imports of those modules made relative."""
    for name in modules:
        if not all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split(".")):
            raise SetupError(f"{name[:100]!r} is not the name of a module")
    roots = {name.partition(".")[0] for name in modules}
    files = {"original.py": _with_relative_imports(source, roots, f".{FOLDER}")}
    paths = {(FOLDER, *name.split(".")): text for name, text in modules.items()}
    packages = {path[:end] for path in paths for end in range(1, len(path))}
    for path in packages | paths.keys():
        parts = (*path, "__init__") if path in packages else path
        files["/".join(parts) + ".py"] = _with_relative_imports(
            paths.get(path, ""), roots, "." * (len(parts) - 1)
        )
    return files


def _with_relative_imports(source: str, roots: Collection[str], folder: str) -> str:
    """`folder` is how this source names the modules' folder in an import, such as ".."."""
    if not roots:
        return source
    source, replacements = source.removeprefix("\ufeff"), dict[ast.stmt, str]()
    # A module that does not parse was never imported when the task was judged.
    for node in ast.walk(parse(source) or ast.Module([], [])):
        match node:
            case ast.ImportFrom(level=0, module=str(name)) if _root(name) in roots:
                names = ", ".join(map(ast.unparse, node.names))
                replacements[node] = f"from {_inside(folder, name)} import {names}"
            case ast.Import() if any(_root(alias.name) in roots for alias in node.names):
                replacements[node] = "; ".join(_plain_import(alias, roots, folder) for alias in node.names)
    return with_replaced(source, replacements)


def _plain_import(alias: ast.alias, roots: Collection[str], folder: str) -> str:
    """What stands for `import alias`."""
    root = _root(alias.name)
    if root not in roots:
        return f"import {ast.unparse(alias)}"
    parent, _, last = alias.name.rpartition(".")
    statement = f"from {_inside(folder, parent)} import {last}"
    if alias.asname:
        return f"{statement} as {alias.asname}"
    # `import a.b` loads a.b, and binds a.
    return f"{statement} as {root}; from {folder} import {root}" if parent else statement


def _root(module: str) -> str:
    return module.partition(".")[0]


def _inside(folder: str, module: str) -> str:
    return f"{folder}.{module}" if module and not folder.endswith(".") else folder + module
