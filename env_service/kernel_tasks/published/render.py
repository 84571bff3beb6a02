"""Writes a definition's task: its reference as published, then a `Model`, the workloads and `get_inputs`.

Only the reference, checked names and numbers become code. All other text goes into comments.
"""

import ast
import builtins
import math
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import resources

from env_service.kernel_tasks.published.draft import CAPTURED, Draft, Globals, Workloads
from env_service.kernel_tasks.published.index_draws import shape_code
from env_service.kernel_tasks.published.schema import Tensor
from env_service.kernel_tasks.python_files import bound_names

_WIDTH = 110
_MAX_COMMENT_CHARS = 2000
_TASK_NAMES = {"Model", "WORKLOADS", "HIDDEN_WORKLOADS", "INTERPRETER_SIZES", CAPTURED, "make_inputs"}
# Names that the written functions use, and that an input would hide.
_USED_INSIDE = {"self", "run", "torch", "custom", "int", "max", "min"}
# A variable in an expression: no attribute, keyword argument, call or key.
_VARIABLE = re.compile(r"""(?<![.\w"'])[A-Za-z_]\w*(?![\w=("'])""")


def render(draft: Draft, workloads: Workloads) -> str:
    """Raises ValueError if the definition has a name that the task needs for itself."""
    return _Source(draft, workloads).text()


class _Source:
    def __init__(self, draft: Draft, workloads: Workloads) -> None:
        self._draft, self._definition, self._workloads = draft, draft.definition, workloads
        self._in_reference = bound_names(self._definition.tree)
        names = {*self._definition.axes, *self._definition.inputs}
        ours = _TASK_NAMES | _helpers().keys()
        if clashes := (self._in_reference & ours) | (
            names & {*ours, *_USED_INSIDE, "get_inputs", "get_init_inputs"}
        ):
            raise ValueError(f"it uses the name {min(clashes)}, which the task needs for itself")
        # Axes and scalars become globals, which must not replace one that the reference reads.
        taken = self._in_reference | set(dir(builtins))
        self._renamed: dict[str, str] = {}
        for name in (*self._definition.axes, *draft.scalars):
            new = name
            while new in taken or (new != name and new in names):
                new += "_"
            taken.add(new)
            self._renamed[name] = new

    def text(self) -> str:
        definition = self._definition
        reference = definition.reference.removeprefix("\ufeff").replace("\r\n", "\n").strip()
        get_inputs = "\n    ".join(["def get_inputs():", *self._input_lines()])
        parts = [
            reference,
            "" if "torch" in self._in_reference else "import torch",
            # SOL-ExecBench often calls that function `get_inputs` too.
            f"make_inputs = {definition.custom_inputs_entrypoint}" if self._draft.custom else "",
            "\n".join(self._model_lines()),
            "\n".join(self._size_lines()),
            *(code for name, code in _helpers().items() if f"{name}(" in get_inputs),
            get_inputs,
            "def get_init_inputs():\n    return []",
        ]
        return "\n\n\n".join(filter(None, parts)) + "\n"

    def _model_lines(self) -> Iterator[str]:
        definition = self._definition
        yield "class Model(torch.nn.Module):"
        yield from _comment(
            f"{definition.name}: {definition.description}" if definition.description else definition.name
        )
        for heading, tensors in (("Inputs:", definition.inputs), ("Outputs:", definition.outputs)):
            yield from _comment(heading)
            for name, tensor in tensors.items():
                yield from _comment(f"{name}: {_type_of(tensor)}. {tensor.description or ''}", "  ")
        for index, constraint in enumerate(definition.constraints or ()):
            yield from _comment("Constraints:") if index == 0 else ()
            yield from _comment(constraint, "  ")
        yield f"    def forward(self, {', '.join(definition.inputs)}):"
        yield f"        return run({', '.join(self._in_order_of_run())})"

    def _in_order_of_run(self) -> list[str]:
        """Some definitions list their inputs in another order than `run` takes them under the same names."""
        inputs, body = list(self._definition.inputs), self._definition.tree.body
        runs = (node for node in body if isinstance(node, ast.FunctionDef) and node.name == "run")
        orders = ([parameter.arg for parameter in run.args.args] for run in runs)
        return next((order for order in orders if sorted(order) == sorted(inputs)), inputs)

    def _size_lines(self) -> Iterator[str]:
        workloads = self._workloads
        first = {name: value for name, value in workloads.shown[0].items() if name != "INTERPRETER_SIZES"}
        every = (*workloads.shown, *workloads.hidden)
        # What all workloads share is said once.
        shared = {name for name in first if len({repr(each[name]) for each in every}) == 1}
        for name, value in (self._definition.constants | first).items():
            yield f"{self._renamed.get(name, name)} = {self._literal(value)}"
        yield f"\n# {workloads.note}"
        for name, listed in (("WORKLOADS", workloads.shown), ("HIDDEN_WORKLOADS", workloads.hidden)):
            if listed and len(every) > 1:
                yield f"{name} = ["
                for each in listed:
                    yield f"    {self._globals({key: each[key] for key in each if key not in shared})},"
                yield "]"
        if workloads.interpreter_sizes:
            yield f"INTERPRETER_SIZES = {self._globals(workloads.interpreter_sizes)}"

    def _input_lines(self) -> Iterator[str]:
        draft, definition = self._draft, self._definition
        for name, expression in definition.computed.items():
            yield f"{self._renamed[name]} = int({self._code(ast.unparse(expression))})"
        if draft.custom:
            given = ", ".join(
                f'"{name}": {self._renamed[name]}' for name in (*definition.axes, *draft.scalars)
            )
            yield f"custom = make_inputs({{{given}}}, torch.get_default_device())"
            yield from (f'{name} = custom["{name}"]' for name in draft.custom)
        yield from (f"{name} = {self._code(code)}" for name, code in draft.draws.items())
        every = (*self._workloads.shown, *self._workloads.hidden, self._workloads.interpreter_sizes)
        captured = {
            name: None for each in every if isinstance(found := each.get(CAPTURED), dict) for name in found
        }
        for name in captured:
            tensor = definition.inputs[name]
            values = f'torch.tensor({CAPTURED}["{name}"], dtype=torch.{tensor.dtype})'
            yield f'if {CAPTURED} and "{name}" in {CAPTURED}:'
            yield f"    {name} = {values}.view({self._code(shape_code(tensor))})"
        yield f"return [{self._code(', '.join(definition.inputs))}]"

    def _code(self, expression: str) -> str:
        return _VARIABLE.sub(lambda found: self._renamed.get(found[0], found[0]), expression)

    def _globals(self, values: Globals) -> str:
        return self._literal({self._renamed.get(name, name): value for name, value in values.items()})

    def _literal(self, value: object) -> str:
        if isinstance(value, dict):
            items = (
                f'"{name}": {self._globals(each) if name == "INTERPRETER_SIZES" else self._literal(each)}'
                for name, each in value.items()
            )
            return f"{{{', '.join(items)}}}"
        return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _type_of(tensor: Tensor) -> str:
    return f"{tensor.dtype} scalar" if tensor.shape is None else f"{tensor.dtype}[{', '.join(tensor.shape)}]"


def _comment(text: str, indent: str = "") -> list[str]:
    printable = "".join(each if each.isprintable() else " " for each in text[:_MAX_COMMENT_CHARS])
    start = f"    # {indent}"
    return textwrap.wrap(printable, _WIDTH, initial_indent=start, subsequent_indent=start + indent)


@cache
def _helpers() -> dict[str, str]:
    """The source of each function that draws may call, by name."""
    text = resources.files(__package__).joinpath("index_helpers.py.txt").read_text()
    return {code.removeprefix("def ").partition("(")[0]: code for code in text.strip().split("\n\n\n")}
