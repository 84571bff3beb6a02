"""Says how each step of a task is carried out: by torch, by a kernel's core, or elementwise."""

import re

from env_service.kernel_tasks.generator.compose import GeneratedTask
from env_service.kernel_tasks.generator.draft import Shape, Step, elements_in
from env_service.kernel_tasks.generator.solver import elementwise, walks
from env_service.kernel_tasks.generator.solver.elementwise import Argument, Channel, Elementwise
from env_service.kernel_tasks.generator.solver.flat import Glu, Pool
from env_service.kernel_tasks.generator.solver.kernel import Core
from env_service.kernel_tasks.generator.solver.matmul import Linear
from env_service.kernel_tasks.generator.solver.reductions import (
    ENDINGS,
    RMS_NORMALISE,
    STANDARDISE,
    Reduction,
)
from env_service.kernel_tasks.generator.solver.style import Style

# A string is Python that stays in `forward`: a matmul or convolution, which `library` leaves to torch.
Part = str | Core | Elementwise

_FIND_FACTOR = "factor = x.shape[-1] ** -0.5"
_APPLY_FACTOR = Elementwise("scale", "x = x * factor", (Argument("factor", "factor", "number"),))
_LAST_AXIS = walks.along_rows("x.shape[-1]", Channel("index"), "x.shape[:-1]")


def lower(step: Step, shape: Shape, task: GeneratedTask, style: Style) -> list[Part]:
    """The parts of a step that is given a tensor of this shape."""
    if operator := elementwise.from_step(step):
        return [operator]
    operands = [name for name, _ in step.inputs]
    match re.sub(r"[123]d$", "", step.name):
        case "Linear" if style.own_matmul:
            return _linear(step)
        case "LinearGLU":
            return [f"x = {step.attribute}(x)", Glu("glu", (), channels_last=True)]
        case name if name == "Linear" or "Conv" in name:
            return [step.forward]
        case "BatchedMatmul":
            return [_FIND_FACTOR, f"x = torch.bmm(x, {operands[0]})", _APPLY_FACTOR]
        case "Attention":
            keys, values = operands
            context = _longest((step.sizes[0].dim,), task)
            softmax = Reduction("softmax", (), ENDINGS["Softmax"], _LAST_AXIS, context)
            return [
                _FIND_FACTOR,
                f"x = x @ {keys}.transpose(1, 2)",
                _APPLY_FACTOR,
                softmax,
                f"x = x @ {values}",
            ]
        case "MaxPool" | "AvgPool" as name:
            return [Pool(name, (), channels_last=False, axes=len(shape) - 1, takes_maximum=name == "MaxPool")]
        case "LayerNorm" | "RMSNorm" | "GroupNorm" | "InstanceNorm" | "BatchNorm" as name:
            return [_norm(name, step, shape, task), _scale_and_shift(step)]
    return [_ending(step, shape, task, style)]


def _linear(step: Step) -> list[Part]:
    product = Linear("linear", (Argument("weight", f"{step.attribute}.weight", "tensor"),))
    if "bias=False" in step.init:
        return [product]
    bias = Argument("linear_bias", f"{step.attribute}.bias", "channels")
    return [product, Elementwise("", "x = x + linear_bias", (bias,))]


def _norm(name: str, step: Step, shape: Shape, task: GeneratedTask) -> Reduction:
    by_offset = elementwise.channel_by_offset("x", channels_last=False)
    if name == "BatchNorm":
        longest = max(each["batch_size"] * elements_in(shape[1:], each) for each in task.workloads.on_gpu)
        return Reduction(name, (), STANDARDISE, walks.through_the_batch(), longest)
    if name == "InstanceNorm":
        walk = walks.along_rows("x.shape[2:].numel()", by_offset)
        return Reduction(name, (), STANDARDISE, walk, _longest(shape[1:], task))
    if name == "GroupNorm":
        groups = Argument("groups", f"{step.attribute}.num_groups", "setup")
        walk = walks.along_rows("x.shape[1:].numel() // {groups}", by_offset)
        return Reduction(name, (groups,), STANDARDISE, walk, _longest(shape, task) // step.sizes[0].on_gpu)
    recipe = RMS_NORMALISE if name == "RMSNorm" else STANDARDISE
    return Reduction(name, (), recipe, _LAST_AXIS, _longest(shape[-1:], task))


def _scale_and_shift(step: Step) -> Elementwise:
    weight = Argument("norm_weight", f"{step.attribute}.weight", "channels")
    if step.name == "RMSNorm":
        return Elementwise("", "x = x * norm_weight", (weight,))
    bias = Argument("norm_bias", f"{step.attribute}.bias", "channels")
    return Elementwise("", "x = x * norm_weight + norm_bias", (weight, bias))


def _ending(step: Step, shape: Shape, task: GeneratedTask, style: Style) -> Reduction:
    name, channels_last = re.sub("^(Sequence|Spatial)", "", step.name), task.draft.channels_last
    by_offset = elementwise.channel_by_offset("x", channels_last)
    if step.axis[-1] != shape[-1]:
        walk = walks.down_columns(channels_last, strip=16 if style.small_blocks else 64)
    elif channels_last:
        walk = _LAST_AXIS
    elif len(step.axis) == 1:
        walk = walks.along_rows("x.shape[-1]", by_offset, "x.shape[:-1]")
    else:
        walk = walks.along_rows("x.shape[2:].numel()", by_offset, "x.shape[:2]")
    return Reduction(name, (), ENDINGS[name], walk, _longest(step.axis, task))


def _longest(axis: Shape, task: GeneratedTask) -> int:
    return max(elements_in(axis, workload) for workload in task.workloads.on_gpu)
