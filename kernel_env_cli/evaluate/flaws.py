"""What a task's audit means for the verdicts on it."""

from collections.abc import Iterable, Sequence

from kernel_env.v1.task_pb2 import FLAW_BASELINE_OFF, FLAW_TOO_SHORT, Finding, Flaw

# With any other flaw, the judge can't tell a right kernel from a wrong one.
_TIMING_FLAWS = (FLAW_TOO_SHORT, FLAW_BASELINE_OFF)


def as_fields(finding: Finding) -> dict[str, str]:
    """A finding as `--json` shows it."""
    known = finding.flaw in Flaw.values()
    name = Flaw.Name(finding.flaw).removeprefix("FLAW_").lower() if known else f"flaw_{finding.flaw}"
    return {"flaw": name, "detail": finding.detail}


def why_no_verdict(task_id: str, findings: Sequence[Finding]) -> str:
    """Empty if a verdict on the task still tells right from wrong."""
    if flaws := [finding for finding in findings if finding.flaw not in _TIMING_FLAWS]:
        problem = f"right and wrong kernels can't be told apart ({_listed(flaws)})"
        return f"no verdict: on the task {task_id}, {problem}"
    return ""


def timing_note(findings: Sequence[Finding]) -> str:
    """Empty if a speedup on the task can be trusted."""
    if flaws := [finding for finding in findings if finding.flaw in _TIMING_FLAWS]:
        return f"a speedup on this task is not reliable ({_listed(flaws)})"
    return ""


def _listed(findings: Iterable[Finding]) -> str:
    shown = (as_fields(finding) for finding in findings)
    return "; ".join(
        f"{each['flaw'].replace('_', ' ')}: {' '.join(each['detail'].split())}" for each in shown
    )
