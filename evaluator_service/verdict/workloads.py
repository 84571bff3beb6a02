"""Makes one verdict, and one audit, of those for each of a task's workloads. These are pure functions."""

import statistics
from collections.abc import Sequence

from google.protobuf.message import Message

from evaluator_service.workers.recorders import RecordedTask
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.task_pb2 import FLAW_TOO_SHORT, Finding, TaskAudit, WorkloadDescription
from kernel_env.verdicts import make_verdict, message_of

MAX_LINES = 12
_FIGURES = ("speedup", "candidate_ms", "reference_ms", "floor_ms", "floor_share")
_HIDDEN = "sizes that you were not shown"
# What went wrong would give those sizes away, as could anything that the candidate's Python raises.
_ON_HIDDEN_SIZES = {
    pb.STAGE_CORRECTNESS: "A result is wrong",
    pb.STAGE_COMPILE: "A kernel does not compile",
    pb.STAGE_RUNTIME: "It raises, faults or goes out of bounds",
    pb.STAGE_TIMEOUT: "It runs past a time limit",
}
_ADVICE = (
    "Read every size from the inputs and from __init__'s arguments, mask every load and store, and assume "
    "no size to be a power of two or a multiple of a block."
)


def name_of(workload: WorkloadDescription) -> str:
    """Safe to show to a model."""
    return _HIDDEN if workload.hidden else workload.name or "the task's own sizes"


def has_failed(verdict: pb.Verdict) -> bool:
    return verdict.stage < pb.STAGE_COMPILED


def merged(workloads: Sequence[WorkloadDescription], verdicts: Sequence[pb.Verdict]) -> pb.Verdict:
    """`verdicts` end with the first that failed, if one did."""
    if len(workloads) == 1:
        return verdicts[0]
    judged = list(zip(workloads, verdicts, strict=False))
    verdict = pb.Verdict()
    verdict.CopyFrom(verdicts[-1] if has_failed(verdicts[-1]) else verdicts[0])
    for workload, own in judged:
        figures = {name: getattr(own, name) for name in _FIGURES if own.HasField(name)}  # type: ignore[arg-type]
        name = "" if workload.hidden else workload.name
        verdict.workloads.add(name=name, hidden=workload.hidden, stage=own.stage, bound=own.bound, **figures)
    verdict.narrow_floats[:] = sorted({name for own in verdicts for name in own.narrow_floats})
    if has_failed(verdict):
        message = _for_failure(*judged[-1], passed=len(judged) - 1)
    elif verdict.stage == pb.STAGE_TIMED:
        _average(verdict, verdicts)
        verdict.triton_share = statistics.fmean(own.triton_share for own in verdicts)
        verdict.suspicious = any(own.suspicious for own in verdicts)
        message = _for_timed(verdict, judged)
    else:
        message = f"On all {len(judged)} workloads: {message_of(verdict)}"
    verdict.feedback = make_verdict(verdict.stage, message).feedback
    return verdict


def _average(whole: Message, parts: Sequence[Message]) -> None:
    """Sets each optional figure to the geometric mean of the parts', or leaves it out if a part has none."""
    for field in whole.DESCRIPTOR.fields:
        if field.type == field.TYPE_DOUBLE and field.has_presence:
            values = [getattr(part, field.name) for part in parts if part.HasField(field.name)]
            whole.ClearField(field.name)
            if len(values) == len(parts):
                setattr(whole, field.name, statistics.geometric_mean(values) if all(values) else 0.0)


def _for_failure(workload: WorkloadDescription, verdict: pb.Verdict, passed: int) -> str:
    if workload.hidden:
        what = _ON_HIDDEN_SIZES.get(verdict.stage, "It breaks a rule of the policy")
        return f"{what} on {_HIDDEN}, though the shown ones pass. {_ADVICE}"
    others = f" It passes {passed} earlier workload{'s' * (passed > 1)}." if passed else ""
    return f"{message_of(verdict)}\nThis is on {name_of(workload)}.{others}"


def _for_timed(verdict: pb.Verdict, judged: Sequence[tuple[WorkloadDescription, pb.Verdict]]) -> str:
    lines = [
        f"Correct on {len(judged)} workloads. The geometric mean of its speedups is {verdict.speedup:.3g}x."
    ]
    # With many, those that have the most to gain.
    shown = (
        judged if len(judged) <= MAX_LINES else sorted(judged, key=lambda pair: pair[1].speedup)[:MAX_LINES]
    )
    for each, own in shown:
        # A time tells a size.
        lines.append(
            f"- {name_of(each)}: {own.speedup:.3g}x" + f", in {own.candidate_ms:.4g} ms" * (not each.hidden)
        )
    if left_out := len(judged) - len(shown):
        lines.append(f"- {left_out} more, with higher speedups")
    return "\n".join([*lines, f"On {name_of(judged[0][0])}: {message_of(judged[0][1])}"])


def merged_audit(tasks: Sequence[RecordedTask], audits: Sequence[TaskAudit]) -> TaskAudit:
    """A few short workloads among longer ones move the mean speedup too little to spoil a task."""
    if len(audits) == 1:
        return audits[0]
    whole = TaskAudit()
    _average(whole, audits)
    found = [(task, finding) for task, audit in zip(tasks, audits, strict=True) for finding in audit.findings]
    are_few_short = 2 * sum(finding.flaw == FLAW_TOO_SHORT for _, finding in found) < len(audits)
    first_of_each = {
        finding.flaw: Finding(flaw=finding.flaw, detail=f"{finding.detail}, on {name_of(task.workload)}")
        for task, finding in reversed(found)
        if not (finding.flaw == FLAW_TOO_SHORT and are_few_short)
    }
    whole.findings.extend(first_of_each[flaw] for flaw in sorted(first_of_each))
    return whole
