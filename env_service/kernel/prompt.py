"""Writes the first observation's text."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import StrictUndefined, Template

from kernel_env.replies import fenced
from kernel_env.task_text import shown_modules, shown_source
from kernel_env.v1.evaluator_pb2 import BACKEND_INTERPRETER, GetCapabilitiesResponse
from kernel_env.v1.kernel_pb2 import KernelState
from kernel_env.v1.task_pb2 import KernelTask, TaskDescription, TensorSpec, WorkloadDescription
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE, POLICY_ANY, Policy
from kernel_env.verdicts import precision_name

# A deep net has hundreds of weights, and its source says what they are.
_MAX_TENSORS_SHOWN = 12
# The source lists the rest too.
_MAX_WORKLOADS_SHOWN = 8
_TEMPLATE = Template(
    files(__package__).joinpath("prompt.md.jinja").read_text(encoding="utf-8"),
    undefined=StrictUndefined,
    trim_blocks=True,
)


def prompt_values(
    task: KernelTask,
    description: TaskDescription,
    capabilities: GetCapabilitiesResponse,
    state: KernelState,
    max_turns: int,
) -> dict[str, Any]:
    """What a template of the prompt can use. `default` is the built-in prompt."""
    source = shown_source(task.source)
    workloads = [workload for workload in description.workloads if not workload.hidden]
    effects = [*description.effects, *(description.statistics if state.policy != POLICY_ANY else ())]
    values = {
        "task_id": task.id,
        "source": source.strip(),
        "fenced_source": fenced(source),
        "modules": {name: fenced(text) for name, text in shown_modules(task).items() if text.strip()},
        "tensors": _tensors(description),
        "workloads": [
            {"name": workload.name, "tensors": _tensors(workload)}
            for workload in workloads[:_MAX_WORKLOADS_SHOWN]
        ],
        "more_workloads": len(workloads[_MAX_WORKLOADS_SHOWN:]),
        "hidden_workloads": len(description.workloads) - len(workloads),
        "precision": precision_name(task.precision),
        "backward": task.backward,
        "gradients": _some(description.gradients, ", "),
        "readable_inputs": _some(description.readable_inputs, ", "),
        "varies_floats": description.varies_floats,
        "effects": _some(effects, ", "),
        "writes_inputs": any(name.startswith("input ") for name in effects),
        "triton_version": capabilities.triton_version,
        "gpu": next(iter(capabilities.gpus), None),
        "interpreted": capabilities.backend == BACKEND_INTERPRETER,
        "policy": Policy.Name(state.policy).removeprefix("POLICY_").lower(),
        "baseline": "torch.compile" if state.baseline == BASELINE_COMPILE else "eager PyTorch",
        "max_turns": max_turns,
    }
    return values | {"default": _TEMPLATE.render(values)}


def _tensors(described: TaskDescription | WorkloadDescription) -> dict[str, str]:
    kinds = {"Inputs": described.inputs, "Weights": described.weights, "Outputs": described.outputs}
    return {kind: _shapes(specs) for kind, specs in kinds.items() if specs}


def _shapes(specs: Sequence[TensorSpec]) -> str:
    return _some([f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs], "; ")


def _some(items: Sequence[str], separator: str) -> str:
    left_out = len(items) - _MAX_TENSORS_SHOWN
    return separator.join([*items[:_MAX_TENSORS_SHOWN], *[f"and {left_out} more"] * (left_out > 0)])
