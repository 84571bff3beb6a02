"""Verdicts as `kernel-env evaluate` prints them. A string in place of a verdict says why there is none."""

import json
import re
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from kernel_env.batches import Submission
from kernel_env.v1.verdict_pb2 import KernelBenchResult, WorkloadResult
from kernel_env.verdicts import stage_name
from kernel_env_cli.evaluate.flaws import as_fields, timing_note
from kernel_env_cli.evaluate.submissions import INLINE
from kernel_env_cli.evaluate.verdict_requests import Answer

_MAX_NAME_CHARS = 1024
_ROW_FEEDBACK_CHARS = 100
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes control characters. Feedback can quote a candidate, which must not steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def kernelbench_note(result: KernelBenchResult) -> str:
    """One line, such as "KernelBench: correct, 1.26x"."""
    if not result.correct:
        return f"KernelBench: wrong. {' '.join(result.reason.split())[:_ROW_FEEDBACK_CHARS]}".strip()
    return "KernelBench: correct" + f", {result.speedup:.2f}x" * result.HasField("speedup")


def as_row(submission: Submission, answer: Answer) -> str:
    """A batch's line of text."""
    result, findings = answer.result, answer.findings
    if isinstance(result, str):
        stage, note = "error", result
    elif result.HasField("speedup"):
        stage, note = stage_name(result.stage), f"{result.speedup:.2f}x{' (suspicious)' * result.suspicious}"
    else:
        message = " ".join(result.feedback.split()[1:])
        stage, note = stage_name(result.stage), message[:_ROW_FEEDBACK_CHARS]
    if not isinstance(result, str) and result.workloads:
        note += f"  Workloads: {', '.join(map(_brief, result.workloads))}"
    if not isinstance(result, str) and (caveat := timing_note(findings)):
        note += f"  Note: {caveat}"
    if answer.kernelbench is not None:
        note += f"  {kernelbench_note(answer.kernelbench)}"
    names = f"{_name(submission.task)}  {_name(submission.candidate)}".strip()
    return printable(f"{submission.line:>4}  {stage:<11}  {names}  {note}")


def as_json_line(submission: Submission, answer: Answer) -> str:
    """A line of `--json`."""
    result, findings = answer.result, answer.findings
    fields: dict[str, object] = {} if submission.line is None else {"line": submission.line}
    fields |= {"task": _name(submission.task), "candidate": _name(submission.candidate)}
    if findings:
        fields["task_findings"] = [as_fields(finding) for finding in findings]
    if answer.kernelbench is not None:
        fields["kernelbench"] = _as_fields(answer.kernelbench)
    if isinstance(result, str):
        # Null and not false, so that no one counts a fault as a wrong kernel.
        return json.dumps(fields | {"stage": None, "correct": None, "feedback": result, "error": result})
    details = _as_fields(result)
    # Such a verdict is printed as an error, above.
    del details["refusal"]
    if caveat := timing_note(findings):
        details["note"] = caveat
    details["stage"] = stage_name(result.stage)
    for shown, workload in zip(details["workloads"], result.workloads, strict=True):
        shown["stage"] = stage_name(workload.stage)
    for trial in details["trials"]:
        trial["kind"] = str(trial["kind"]).removeprefix("INPUT_KIND_").lower()
    return json.dumps(fields | {key: details.pop(key) for key in ("stage", "correct", "feedback")} | details)


def _as_fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)


def _brief(workload: WorkloadResult) -> str:
    outcome = f"{workload.speedup:.2f}x" if workload.HasField("speedup") else stage_name(workload.stage)
    return outcome + " (hidden)" * workload.hidden


def _name(text: str) -> str:
    return INLINE if "\n" in text.strip() or len(text) > _MAX_NAME_CHARS else text.strip()
