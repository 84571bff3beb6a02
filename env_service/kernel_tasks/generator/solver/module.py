"""Groups a task's operators into kernels, and writes the module that launches them."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from env_service.kernel_tasks.generator import render
from env_service.kernel_tasks.generator.compose import GeneratedTask
from env_service.kernel_tasks.generator.solver.elementwise import Argument, Elementwise
from env_service.kernel_tasks.generator.solver.flat import Flat
from env_service.kernel_tasks.generator.solver.kernel import Core, Kernel, call
from env_service.kernel_tasks.generator.solver.lowering import lower
from env_service.kernel_tasks.generator.solver.style import Style

_IMPORTS = "import torch\nimport torch.nn as nn\nimport triton\nimport triton.language as tl"


@dataclass
class _Group:
    """The operators that share a kernel, in order. At most one is a core."""

    parts: list[Core | Elementwise]

    @property
    def name(self) -> str:
        return "_".join(part.name.lower() for part in self.parts if part.name)

    @property
    def arguments(self) -> list[Argument]:
        return [argument for part in self.parts for argument in part.arguments]

    def takes(self, part: Core | Elementwise) -> bool:
        has_core = any(isinstance(each, Core) for each in self.parts)
        return isinstance(part, Elementwise) or (part.takes_prologue and not has_core)

    def kernel(self, channels_last: bool, style: Style) -> Kernel:
        operators = [part for part in self.parts if isinstance(part, Elementwise)]
        for place, part in enumerate(self.parts):
            if isinstance(part, Core):
                return part.kernel(operators[:place], operators[place:], style)
        return Flat("", (), channels_last).kernel([], operators, style)


def solve(task: GeneratedTask, style: Style | None = None) -> str:
    """A module that is right on each of the task's workloads. Unless a style is given, its id draws one."""
    style = style or Style.draw(Random(f"{task.id}/style"))
    definitions: list[str] = []
    forward = [f"{name} = {name}.contiguous()" for name in render.inputs_of(task.draft)]
    forward += render.kept_input(task.draft)
    named: Counter[str] = Counter()
    for stage in _stages(task, style):
        if isinstance(stage, str):
            forward.append(stage)
            continue
        named[stage.name] += 1
        name = stage.name if named[stage.name] == 1 else f"{stage.name}_{named[stage.name]}"
        kernel, arguments = stage.kernel(task.draft.channels_last, style), stage.arguments
        definitions.append(kernel.definition(f"{name}_kernel", arguments))
        values = {each.name: each.name if style.launchers else each.value for each in arguments}
        launch = kernel.launch(f"{name}_kernel", arguments, values)
        if style.launchers:
            definitions.append(render.function(call(f"triton_{name}", ["x", *values]), *launch, "return out"))
            forward.append(call(f"x = triton_{name}", ["x", *(each.value for each in arguments)]))
        else:
            forward += [*launch, "x = out"]
    return render.module(_IMPORTS, *definitions, render.model_class("ModelNew", task.draft, forward))


def _stages(task: GeneratedTask, style: Style) -> list[str | _Group]:
    """What `forward` does, in order: statements that stay in torch, and kernels."""
    stages: list[str | _Group] = []
    for step, shape in zip(task.draft.steps, task.draft.step_shapes, strict=True):
        for place, part in enumerate(lower(step, shape, task, style)):
            last = stages[-1] if stages else None
            if isinstance(part, str):
                stages.append(part)
            elif isinstance(last, _Group) and last.takes(part) and (style.fused or place > 0):
                last.parts.append(part)
            else:
                stages.append(_Group([part]))
    return stages
