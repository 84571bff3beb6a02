"""What the tools give back. The SDK makes each tool's output schema from these."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from kernel_env.v1.task_pb2 import TensorSpec
from kernel_env.v1.verdict_pb2 import Verdict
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


class Task(BaseModel):
    """A PyTorch module to speed up."""

    id: str
    source: str
    inputs: list[Tensor]
    weights: list[Tensor]
    outputs: list[Tensor]
    why_not_runnable: str | None = Field(description="Set if this evaluator can't judge the task.")
    judged_by: str = Field(description="The GPU and the version of Triton.")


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
    warning: str | None = Field(description="Set if a speedup on this task is not reliable.")
    judged_by: str

    @classmethod
    def of(cls, verdict: Verdict, warning: str, judged_by: str) -> Self:
        """From its protobuf form."""
        fields: dict[str, Any] = dict.fromkeys(_MEASUREMENTS)
        fields |= {field.name: value for field, value in verdict.ListFields() if field.name in _MEASUREMENTS}
        fields |= {
            "stage": stage_name(verdict.stage),
            "correct": verdict.correct,
            "feedback": verdict.feedback,
        }
        return cls(**fields, warning=warning or None, judged_by=judged_by)
