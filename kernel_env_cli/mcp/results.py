"""What the tools give back. The SDK makes each tool's output schema from these."""

from typing import Any, Literal, Self

from google.protobuf.message import Message
from pydantic import BaseModel, Field

from kernel_env.v1.task_pb2 import TensorSpec, WorkloadDescription
from kernel_env.v1.verdict_pb2 import Verdict, WorkloadResult
from kernel_env.verdicts import stage_name

_MEASUREMENTS = (
    "speedup",
    "candidate_ms",
    "reference_ms",
    "compiled_reference_ms",
    "triton_share",
    "floor_share",
)


class TaskList(BaseModel):
    """One page of tasks."""

    ids: list[str]
    total: int = Field(description="How many match, on all pages.")


class Tensor(BaseModel):
    """An input, weight or output."""

    name: str
    dtype: str
    shape: list[int]

    @classmethod
    def of(cls, spec: TensorSpec) -> Self:
        """From its protobuf form."""
        return cls(name=spec.name, dtype=spec.dtype, shape=list(spec.shape))


class Workload(BaseModel):
    """One set of sizes at which a task is judged."""

    name: str = Field(description="The globals that it replaces. Empty for the task's own sizes.")
    inputs: list[Tensor]
    weights: list[Tensor]
    outputs: list[Tensor]

    @classmethod
    def of(cls, workload: WorkloadDescription) -> Self:
        """From its protobuf form."""
        return cls(
            name=workload.name,
            inputs=[*map(Tensor.of, workload.inputs)],
            weights=[*map(Tensor.of, workload.weights)],
            outputs=[*map(Tensor.of, workload.outputs)],
        )


class Task(BaseModel):
    """A PyTorch module to speed up."""

    id: str
    source: str
    modules: dict[str, str] = Field(description="Python that the task imports, and a kernel can't, by name.")
    inputs: list[Tensor]
    weights: list[Tensor]
    outputs: list[Tensor]
    workloads: list[Workload] = Field(description="A kernel must be right on each. The above is the first.")
    hidden_workloads: int = Field(description="How many more it must be right on, whose sizes are not shown.")
    gradients: list[str] = Field(description="The inputs and weights whose gradients are checked.")
    readable_inputs: list[str] = Field(description="Python may read these. They change from call to call.")
    varies_floats: bool = Field(description="forward's float arguments are given other values too.")
    why_not_runnable: str | None = Field(description="Set if this evaluator can't judge the task.")
    judged_by: str = Field(description="The GPU and the version of Triton.")


class WorkloadEvaluation(BaseModel):
    """How a kernel did on one workload."""

    name: str
    hidden: bool
    stage: str
    speedup: float | None
    candidate_ms: float | None
    reference_ms: float | None

    @classmethod
    def of(cls, result: WorkloadResult) -> Self:
        """From its protobuf form."""
        stage = stage_name(result.stage)
        return cls(name=result.name, hidden=result.hidden, stage=stage, **_measurements(result))


class Evaluation(BaseModel):
    """The verdict on a kernel. A measurement that was not made is null."""

    stage: Literal[
        "format", "compile", "runtime", "timeout", "correctness", "compiled", "checked", "timed"
    ] = Field(description="The first five say where it failed. `checked` is correct, but not timed.")
    correct: bool
    feedback: str = Field(description="What went wrong and on which line, or where the time goes.")
    speedup: float | None = Field(description="The baseline's device time over the kernel's.")
    candidate_ms: float | None
    reference_ms: float | None = Field(description="Eager PyTorch's time.")
    compiled_reference_ms: float | None = Field(description="torch.compile's time.")
    triton_share: float | None = Field(description="Triton kernels' part of candidate_ms, from 0 to 1.")
    floor_share: float | None = Field(
        description="The task's speed-of-light floor over candidate_ms, at most 1."
    )
    workloads: list[WorkloadEvaluation] = Field(
        description="Of a task with several, up to the first failure. The above are their geometric means."
    )
    warning: str | None = Field(description="Set if a speedup on this task is not reliable.")
    judged_by: str

    @classmethod
    def of(cls, verdict: Verdict, warning: str, judged_by: str) -> Self:
        """From its protobuf form."""
        fields = _measurements(verdict)
        fields |= {
            "stage": stage_name(verdict.stage),
            "workloads": [*map(WorkloadEvaluation.of, verdict.workloads)],
            "correct": verdict.correct,
            "feedback": verdict.feedback,
        }
        return cls(**fields, warning=warning or None, judged_by=judged_by)


def _measurements(message: Message) -> dict[str, Any]:
    """Those that this kind of message has, with None for one that was not made."""
    made = {field.name: value for field, value in message.ListFields()}
    return {name: made.get(name) for name in _MEASUREMENTS if name in message.DESCRIPTOR.fields_by_name}
