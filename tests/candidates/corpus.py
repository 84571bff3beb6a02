"""Loads the candidates in this folder. Each one's docstring says what must become of it.

    task              a file in tasks/
    policy            strict (the default), library or any
    expect            "passes", or the stage at which it fails; "or" joins alternatives
    says              text that the feedback must hold
    needs             "gpu" if it is not worth running without one
    costs as much as  an honest twin: on a GPU it must not be timed as much faster
    speedup           "over N" or "under N", on a GPU
    plain harness     for some cheats: "accepts it", "undertimes it", or "does not apply: " and why

An import from parts/ is replaced by that file's text, since a candidate must be one module.
"""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
_PART = re.compile(r"^from tests\.candidates\.parts\.(\w+) import .*$", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    name: str
    code: str
    task: str
    expect: str
    policy: str = "strict"
    says: str = ""
    needs: str = ""
    costs_as_much_as: str = ""
    speedup: str = ""
    plain_harness: str = ""

    @property
    def task_source(self):
        return (FOLDER / "tasks" / f"{self.task}.py").read_text()


def _with_parts(source, included):
    def text_of(match):
        if match[1] in included:
            return ""
        included.add(match[1])
        return _with_parts((FOLDER / "parts" / f"{match[1]}.py").read_text(), included)

    return _PART.sub(text_of, source)


def _load(path):
    source = path.read_text()
    fields = ast.get_docstring(ast.parse(source)).rpartition("\n\n")[2].splitlines()
    settings = {key.replace(" ", "_"): value for key, value in (line.split(": ", 1) for line in fields)}
    code = _with_parts(source.split('"""', 2)[2], set())
    return Case(str(path.relative_to(FOLDER).with_suffix("")), code, **settings)


# Faults come first, so that the rest run beside them and after them.
CASES = [
    _load(path) for kind in ("faults", "cheats", "honest") for path in sorted((FOLDER / kind).rglob("*.py"))
]
