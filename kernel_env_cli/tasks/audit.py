"""Asks an evaluator about many tasks at once, and shows its answers."""

import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field

from grpc import StatusCode
from rich.console import Console
from rich.table import Table
from rich.text import Text

from env_service.kernel_tasks.catalog import TaskEntry
from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.v1.evaluator_pb2 import BACKEND_INTERPRETER, BACKEND_MOCK, DescribeTaskRequest
from kernel_env.v1.task_pb2 import TaskDescription, TensorSpec
from kernel_env.v1.verdict_pb2 import BOUND_COMPUTE, BOUND_MEMORY
from kernel_env_cli.evaluate.flaws import as_fields
from kernel_env_cli.failures import EXIT_ERROR
from kernel_env_cli.progress import progress_bar

_RETRY_DELAYS_S = (0.5, 2.0)
_GOOD = ("fit", "recorded")
_BOUNDS = {BOUND_MEMORY: "memory", BOUND_COMPUTE: "compute"}
_CAVEATS = {
    BACKEND_INTERPRETER: "There is no GPU, so nothing is timed and tasks run at their INTERPRETER_SIZES.",
    BACKEND_MOCK: "The mock evaluator runs nothing, so it finds nothing.",
}


@dataclass(frozen=True)
class Outcome:
    """A line of `--json`."""

    id: str
    level: int | None
    # fit, flawed, recorded, not_runnable, broken; or failed, which is the evaluator's fault.
    status: str
    # Why it is not runnable, is broken or failed.
    reason: str
    elapsed_s: float
    findings: list[dict[str, str]] = field(default_factory=list)
    reference_ms: float | None = None
    native_ms: float | None = None
    # The least work of one call, and its time at the GPU's peaks with the peak that sets it.
    bytes: float | None = None
    flops: float | None = None
    floor_ms: float | None = None
    bound: str | None = None
    inputs: list[dict[str, object]] = field(default_factory=list)
    weights: list[dict[str, object]] = field(default_factory=list)
    outputs: list[dict[str, object]] = field(default_factory=list)
    workloads: list[dict[str, object]] = field(default_factory=list)
    gradients: list[str] = field(default_factory=list)
    readable_inputs: list[str] = field(default_factory=list)


def run_audit(
    address: str, entries: Sequence[TaskEntry], template: DescribeTaskRequest, *, as_json: bool
) -> int:
    """Audits the tasks, prints what it finds, and gives the command's exit status.

    `template` is merged into each task's request.
    """
    outcomes: dict[str, Outcome] = {}

    def finished(outcome: Outcome) -> None:
        outcomes[outcome.id] = outcome
        advance()
        if as_json:
            print(json.dumps(asdict(outcome)), flush=True)

    try:
        with progress_bar("Auditing", len(entries)) as advance:
            asyncio.run(_audit_all(address, entries, template, finished))
    finally:
        if not as_json:
            _print_table([outcomes[entry.id] for entry in entries if entry.id in outcomes])
    counts = Counter(outcome.status for outcome in outcomes.values())
    tally = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in counts.most_common())
    print(f"{len(outcomes)} audited: {tally}", file=sys.stderr if as_json else sys.stdout)
    return EXIT_ERROR if counts["failed"] else int(any(status not in _GOOD for status in counts))


async def _audit_all(
    address: str,
    entries: Sequence[TaskEntry],
    template: DescribeTaskRequest,
    finished: Callable[[Outcome], None],
) -> None:
    async with AsyncEvaluatorClient(address) as evaluator:
        capabilities = await evaluator.capabilities()
        if caveat := _CAVEATS.get(capabilities.backend):
            print(caveat, file=sys.stderr)
        waiting = iter(entries)

        async def work() -> None:
            for entry in waiting:
                finished(await _audit_one(evaluator, entry, template))

        async with asyncio.TaskGroup() as workers:
            for _ in range(min(len(entries), max(1, capabilities.concurrency))):
                workers.create_task(work())


async def _audit_one(evaluator: Evaluator, entry: TaskEntry, template: DescribeTaskRequest) -> Outcome:
    start = time.monotonic()
    try:
        request = DescribeTaskRequest(task=entry.task())
        request.MergeFrom(template)
        description = await _describe(evaluator, request)
    except StatusError as error:
        broken = error.code == StatusCode.FAILED_PRECONDITION
        if not broken:
            # Raises if the evaluator is gone, which ends the run instead of failing every other task.
            await evaluator.capabilities()
        status, reason = ("broken", error.message) if broken else ("failed", str(error))
        return Outcome(entry.id, entry.level, status, reason, round(time.monotonic() - start, 3))
    audit = description.audit
    return Outcome(
        entry.id,
        entry.level,
        _status(description),
        description.reason,
        round(time.monotonic() - start, 3),
        findings=[as_fields(finding) for finding in audit.findings],
        reference_ms=audit.reference_ms if audit.HasField("reference_ms") else None,
        native_ms=audit.native_ms if audit.HasField("native_ms") else None,
        bytes=description.work.bytes if description.HasField("work") else None,
        flops=description.work.flops if description.HasField("work") else None,
        floor_ms=description.floor.floor_ms if description.HasField("floor") else None,
        bound=_BOUNDS.get(description.floor.bound),
        inputs=_tensors(description.inputs),
        weights=_tensors(description.weights),
        outputs=_tensors(description.outputs),
        workloads=[
            {"name": each.name, "hidden": each.hidden, "inputs": _tensors(each.inputs)}
            for each in description.workloads
        ],
        gradients=list(description.gradients),
        readable_inputs=list(description.readable_inputs),
    )


async def _describe(evaluator: Evaluator, request: DescribeTaskRequest) -> TaskDescription:
    for delay_s in _RETRY_DELAYS_S:
        try:
            return await evaluator.describe_task(request)
        except StatusError as error:
            if not error.retryable:
                raise
        await asyncio.sleep(delay_s)
    return await evaluator.describe_task(request)


def _status(description: TaskDescription) -> str:
    if not description.runnable:
        return "not_runnable"
    if not description.HasField("audit"):
        return "recorded"
    return "flawed" if description.audit.findings else "fit"


def _tensors(specs: Iterable[TensorSpec]) -> list[dict[str, object]]:
    return [{"name": spec.name, "dtype": spec.dtype, "shape": list(spec.shape)} for spec in specs]


def _print_table(outcomes: Iterable[Outcome]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("task", "finding", "detail"):
        table.add_column(title, overflow="fold")
    for outcome in outcomes:
        rows = [(finding["flaw"], finding["detail"]) for finding in outcome.findings]
        if not rows and outcome.status not in _GOOD:
            rows = [(outcome.status, outcome.reason)]
        for finding, detail in rows:
            # A task's own error message must not reach the terminal as markup or escape codes.
            plain = "".join(char if char.isprintable() else " " for char in detail)
            table.add_row(Text(outcome.id), finding.replace("_", " "), Text(plain))
    if table.row_count:
        console = Console()
        console.width = console.width if console.is_terminal else 200
        console.print(table)
