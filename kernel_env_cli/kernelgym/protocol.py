"""KernelGYM's requests and results, and what they mean in terms of ours."""

import keyword
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from kernel_env.v1 import verdict_pb2 as pb

type Status = Literal["processing", "completed", "failed"]

# What KernelGYM reports for a time that it did not measure.
_NOT_TIMED = -1.0
_BASELINES = {
    **dict.fromkeys(("pytorch", "torch", "eager"), pb.BASELINE_EAGER),
    **dict.fromkeys(("torch_compile", "torch-compile", "compile"), pb.BASELINE_COMPILE),
}
# Settings that the evaluator has no switch for, each with the value that asks for what it does anyway.
_FIXED = {
    "priority": "normal",
    "use_reference_cache": True,
    "verbose_errors": True,
    "enable_profiling": True,
    "detect_decoy_kernel": True,
    "enable_triton_detection": True,
    "run_triton_detection": True,
    "measure_performance": True,
    "run_performance": True,
}
_ERROR_CODES = {
    pb.STAGE_FORMAT: "VALIDATION_ERROR",
    pb.STAGE_COMPILE: "COMPILATION_ERROR",
    pb.STAGE_RUNTIME: "RUNTIME_ERROR",
    pb.STAGE_TIMEOUT: "TIMEOUT_ERROR",
    pb.STAGE_CORRECTNESS: "CORRECTNESS_ERROR",
}
# KernelGYM calls a task completed if the kernel ran to an end, be it right, wrong or an exception.
_FAILED_STAGES = (pb.STAGE_FORMAT, pb.STAGE_COMPILE, pb.STAGE_TIMEOUT)
_MAX_NAMES_REPORTED = 32
_MAX_NAME_CHARS = 64


def _class_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError("it must be the name of a class")
    return name


def _baseline_name(name: str | None) -> str:
    name = (name or "").strip().lower()
    if name and name not in _BASELINES:
        raise ValueError("it must be pytorch or torch_compile")
    return name


def _plain_source(source: str) -> str:
    """Without a BOM or CRLF, and without lone surrogates, which JSON allows and protobuf refuses."""
    return source.encode(errors="replace").decode().removeprefix("\ufeff").replace("\r\n", "\n")


class Submission(BaseModel):
    """The body of `POST /evaluate`. A setting that would ask for another kind of judgement is refused."""

    model_config = ConfigDict(extra="allow")

    task_id: Annotated[str, Field(min_length=1, max_length=100)]
    reference_code: Annotated[str, AfterValidator(_plain_source)]
    kernel_code: Annotated[str, AfterValidator(_plain_source)]
    entry_point: Annotated[str, AfterValidator(_class_name)] = "Model"
    reference_backend: Annotated[str | None, AfterValidator(_baseline_name)] = ""
    force_refresh: bool = False
    backend: Literal["triton"] = "triton"
    toolkit: Literal["kernelbench"] = "kernelbench"
    backend_adapter: Literal["kernelbench"] = "kernelbench"
    workflow: Literal["kernelbench"] | None = None
    run_correctness: Literal[True] | None = None
    cases: None = None
    cases_code: None = None
    # These two are KernelGYM's key for a cached reference time. Here the source is the key.
    uuid: str | int | None = None
    is_valid: bool | None = None

    @property
    def task_source(self) -> str:
        """The reference, with its entry point under the name `Model`."""
        return self._with_alias(self.reference_code, "")

    @property
    def code(self) -> str:
        """The candidate, with its entry point under the name `ModelNew`."""
        return self._with_alias(self.kernel_code, "New")

    def baseline(self, default: pb.Baseline.ValueType) -> pb.Baseline.ValueType:
        """What the speedup is to be measured against."""
        return _BASELINES.get(self.reference_backend or "", default)

    def settings_not_applied(self) -> list[str]:
        """The settings that were sent and have no effect here, unknown ones included."""
        sent = (self.model_extra or {}).items()
        names = (name for name, value in sent if value is not None and value != _FIXED.get(name))
        return sorted(_plain_source(name[:_MAX_NAME_CHARS]) for name in names)[:_MAX_NAMES_REPORTED]

    def _with_alias(self, source: str, suffix: str) -> str:
        # At the end, so that the feedback's line numbers stay true.
        if self.entry_point == "Model":
            return source
        return f"{source}\n\nModel{suffix} = {self.entry_point}{suffix}\n"


class Metadata(BaseModel):
    """A result's details. Dr. Kernel shows a whole result to the model, so they hold no seed."""

    feedback: str | None = None
    num_custom_kernels: int = 0
    num_total_kernels: int = 0
    custom_kernel_cuda_time_in_profiling_us: float = 0.0
    total_kernel_run_time_in_profiling_us: float = 0.0
    settings_not_applied: list[str] = []


class Result(BaseModel):
    """The answer to `/evaluate` and `/results`. Times are in milliseconds."""

    task_id: str
    status: Status
    compiled: bool = False
    correctness: bool = False
    # A decoy fails before it runs, so no result that earns anything can be one.
    decoy_kernel: bool = False
    reference_runtime: float = _NOT_TIMED
    kernel_runtime: float = _NOT_TIMED
    speedup: float = 0.0
    metadata: Metadata = Metadata()
    error_message: str | None = None
    error_code: str | None = None


class TaskStatus(BaseModel):
    """The answer to `/status`. It is all that KernelGYM's client reads of a failed task."""

    task_id: str
    status: Status
    error_message: str | None = None


def judged(task_id: str, verdict: pb.Verdict, baseline: pb.Baseline.ValueType) -> Result:
    """A verdict as KernelGYM would give it."""
    result = Result(
        task_id=task_id,
        status="failed" if verdict.stage in _FAILED_STAGES else "completed",
        compiled=verdict.stage > pb.STAGE_COMPILE,
        correctness=verdict.correct,
        error_code=_ERROR_CODES.get(verdict.stage),
    )
    if verdict.correct:
        result.metadata.feedback = verdict.feedback
    else:
        result.error_message = verdict.feedback
    if verdict.stage == pb.STAGE_TIMED:
        against_compile = baseline == pb.BASELINE_COMPILE
        result.reference_runtime = verdict.compiled_reference_ms if against_compile else verdict.reference_ms
        result.kernel_runtime = verdict.candidate_ms
        result.speedup = verdict.speedup
        total_us = 1000 * verdict.candidate_ms
        result.metadata.num_custom_kernels = sum(step.triton for step in verdict.profile)
        result.metadata.num_total_kernels = len(verdict.profile)
        result.metadata.custom_kernel_cuda_time_in_profiling_us = verdict.triton_share * total_us
        result.metadata.total_kernel_run_time_in_profiling_us = total_us
    return result


def not_judged(task_id: str, why: str) -> Result:
    """The result where asking again can't bring a verdict, as for a broken reference."""
    return Result(task_id=task_id, status="failed", error_message=why, error_code="VALIDATION_ERROR")
