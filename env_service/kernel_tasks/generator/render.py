"""Writes a finished draft as a module in KernelBench's format."""

import json
import re
from textwrap import fill, indent

from env_service.kernel_tasks.generator.draft import Draft, Shape
from env_service.kernel_tasks.generator.workloads import Workloads


def render(draft: Draft, workloads: Workloads) -> str:
    inputs = inputs_of(draft)
    draws = [
        f"{name} = torch.randn({', '.join(['batch_size', *(dim.text for dim in shape)])})"
        for name, shape in inputs.items()
    ]
    summary = fill(f'"""Applies {", then ".join(draft.names)}."""', 100)
    return module(
        "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F",
        model_class("Model", draft, [*kept_input(draft), *(step.forward for step in draft.steps)], summary),
        _globals(workloads),
        function("get_inputs()", *draws, f"return [{', '.join(inputs)}]"),
        function("get_init_inputs()", f"return [{_init_arguments(draft)}]"),
    )


def inputs_of(draft: Draft) -> dict[str, Shape]:
    """The arguments of `forward`, with their shapes after the batch."""
    return {"x": draft.input_shape, **{name: shape for step in draft.steps for name, shape in step.inputs}}


def kept_input(draft: Draft) -> list[str]:
    """The statement that keeps x for a residual connection, if the task has one."""
    return ["residual = x"] * ("ResidualAdd" in draft.names)


def model_class(name: str, draft: Draft, forward: list[str], docstring: str = "") -> str:
    """A module with the task's layers and arguments, whose `forward` runs the given statements on x."""
    members = [docstring] if docstring else []
    if inits := [step.init for step in draft.steps if step.init]:
        members.append(function(f"__init__(self, {_init_arguments(draft)})", "super().__init__()", *inits))
    members.append(function(f"forward(self, {', '.join(inputs_of(draft))})", *forward, "return x"))
    return f"class {name}(nn.Module):\n" + indent("\n\n".join(members), "    ")


def function(signature: str, *lines: str) -> str:
    return block(f"def {signature}", *lines)


def block(header: str, *lines: str) -> str:
    """A statement with a body, such as a loop."""
    return f"{header}:\n" + indent("\n".join(lines), "    ")


def module(*parts: str) -> str:
    return "\n\n\n".join(parts) + "\n"


def _init_arguments(draft: Draft) -> str:
    words = set(re.findall(r"\w+", " ".join(step.init for step in draft.steps)))
    return ", ".join(size.name for size in draft.sizes if size.name in words)


def _globals(workloads: Workloads) -> str:
    hidden = {**workloads.hidden, "INTERPRETER_SIZES": workloads.hidden_small}
    lines = [
        *(f"{name} = {size}" for name, size in workloads.first.items()),
        "",
        f"WORKLOADS = {json.dumps([{}, workloads.odd])}",
        f"HIDDEN_WORKLOADS = {json.dumps([hidden])}",
        f"INTERPRETER_SIZES = {json.dumps(workloads.small)}",
    ]
    return "\n".join(lines)
