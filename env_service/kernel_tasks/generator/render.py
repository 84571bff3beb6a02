"""Writes a finished draft as a module in KernelBench's format."""

import re
from textwrap import fill, indent

from env_service.kernel_tasks.generator.draft import Draft, Size


def render(draft: Draft, batch: Size) -> str:
    inits = [step.init for step in draft.steps if step.init]
    words = set(re.findall(r"\w+", " ".join(inits)))
    init_arguments = ", ".join(size.name for size in draft.sizes if size.name in words)
    inputs = [("x", draft.input_shape), *(item for step in draft.steps for item in step.inputs)]
    input_names = ", ".join(name for name, _ in inputs)
    forward = ["residual = x"] * ("ResidualAdd" in draft.names) + [step.forward for step in draft.steps]
    sizes = (batch, *draft.sizes)

    members = [fill(f'"""Applies {", then ".join(draft.names)}."""', 100)]
    if inits:
        members.append(_function(f"__init__(self, {init_arguments})", "super().__init__()", *inits))
    members.append(_function(f"forward(self, {input_names})", *forward, "return x"))
    draws = [
        f"{name} = torch.randn({', '.join([batch.name, *(dim.text for dim in shape)])})"
        for name, shape in inputs
    ]
    small = ", ".join(f'"{size.name}": {size.in_interpreter}' for size in sizes)
    parts = [
        "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F",
        "class Model(nn.Module):\n" + indent("\n\n".join(members), "    "),
        "".join(f"{size.name} = {size.on_gpu}\n" for size in sizes) + f"\nINTERPRETER_SIZES = {{{small}}}",
        _function("get_inputs()", *draws, f"return [{input_names}]"),
        _function("get_init_inputs()", f"return [{init_arguments}]"),
    ]
    return "\n\n\n".join(parts) + "\n"


def _function(signature: str, *lines: str) -> str:
    return f"def {signature}:\n" + indent("\n".join(lines), "    ")
