"""Limits and wording that every maker of verdicts shares."""

from kernel_env.v1.task_pb2 import Precision
from kernel_env.v1.verdict_pb2 import POLICY_LIBRARY, STAGE_CHECKED, STAGE_TIMED, Stage, Verdict

DEFAULT_POLICY = POLICY_LIBRARY
MAX_CODE_BYTES = 256 * 1024
# Of all the modules that come with a task, with their names.
MAX_MODULES_BYTES = 1024 * 1024
MAX_WORKLOADS = 128
# The most elements of an integer input whose values Python may read.
MAX_READABLE_ELEMENTS = 1 << 16
MAX_FEEDBACK_CHARS = 4000
SUSPICIOUS_SPEEDUP = 10.0
_CUT = "\n[...]"


def stage_name(stage: Stage.ValueType) -> str:
    """The stage as JSON and logs spell it, such as "timed"."""
    return Stage.Name(stage).removeprefix("STAGE_").lower()


def precision_name(precision: Precision.ValueType) -> str:
    """As `--precision` spells it, such as "bf16". Empty where a task keeps its own dtypes."""
    return Precision.Name(precision).removeprefix("PRECISION_").lower() if precision else ""


def make_verdict(stage: Stage.ValueType, message: str) -> Verdict:
    """A verdict whose feedback starts with its stage and is bounded in length."""
    feedback = f"stage={stage_name(stage)}\n{message}"
    if len(feedback) > MAX_FEEDBACK_CHARS:
        feedback = feedback[: MAX_FEEDBACK_CHARS - len(_CUT)] + _CUT
    return Verdict(stage=stage, correct=stage in (STAGE_CHECKED, STAGE_TIMED), feedback=feedback)


def message_of(verdict: Verdict) -> str:
    """The feedback without the first line, in which `make_verdict` names the stage."""
    return verdict.feedback.partition("\n")[2]


def wrong_for_kernelbench_too(verdict: Verdict) -> Verdict:
    """Adds KernelBench's result to the verdict on code that there is no point in running."""
    verdict.kernelbench.reason = message_of(verdict)
    return verdict
