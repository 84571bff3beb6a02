"""Runs `kernel-env evaluate` on one candidate or on a batch, and prints the answers in input order."""

import asyncio
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kernel_env.backends import judged_by
from kernel_env.batches import Submission, read_batch
from kernel_env.errors import SetupError, StatusError
from kernel_env.service_options import ServiceOptions
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.verdict_pb2 import STAGE_COMPILED
from kernel_env.verdicts import stage_name
from kernel_env_cli.evaluate.flaws import timing_note
from kernel_env_cli.evaluate.output import as_json_line, as_row, kernelbench_note, printable
from kernel_env_cli.evaluate.submissions import Sources
from kernel_env_cli.evaluate.verdict_requests import Answer, VerdictRequests
from kernel_env_cli.evaluators import open_evaluator
from kernel_env_cli.failures import EXIT_ERROR, describe
from kernel_env_cli.progress import progress_bar

_MAX_IN_FLIGHT = 1024


@dataclass(frozen=True)
class Settings:
    """What the flags ask for, alike for every candidate."""

    services: ServiceOptions
    # What is merged into each request.
    template: EvaluateRequest
    audit: bool
    as_json: bool

    def request(self, submission: Submission, sources: Sources) -> EvaluateRequest:
        """The request for one candidate, with its files read."""
        if submission.problem:
            raise SetupError(submission.problem)
        request = EvaluateRequest(task=sources.task(submission.task), code=sources.code(submission))
        request.MergeFrom(self.template)
        return request


async def evaluate_one(submission: Submission, settings: Settings) -> int:
    """Gives the command's exit status."""
    sources = Sources(settings.services.task_paths)
    request = settings.request(submission, sources)
    async with open_evaluator(settings.services, sources.owns) as evaluator:
        capabilities = await evaluator.capabilities()
        answer = await VerdictRequests(evaluator, settings.audit).answer(request)
        result = answer.result
        if settings.as_json:
            print(as_json_line(submission, answer), flush=True)
        elif answer.kernelbench is not None:
            print(printable(kernelbench_note(answer.kernelbench)), flush=True)
        if isinstance(result, str):
            _tell(f"error: {result}")
            return EXIT_ERROR
        if not settings.as_json:
            print(printable(result.feedback), flush=True)
        if note := timing_note(answer.findings):
            _tell(f"Note: {note}.")
        _tell(f"Judged by {judged_by(capabilities)}.")
    return int(result.stage < STAGE_COMPILED)


async def evaluate_batch(path: Path, settings: Settings) -> int:
    """Gives the command's exit status."""
    submissions = read_batch(path)
    sources = Sources(settings.services.task_paths, path.parent)
    show = as_json_line if settings.as_json else as_row
    outcomes: Counter[str] = Counter()
    for_kernelbench: Counter[bool] = Counter()
    async with open_evaluator(settings.services, sources.owns) as evaluator:
        capabilities = await evaluator.capabilities()
        # Twice the slots keeps the evaluator fed without filling a queue that others share.
        width = min(2 * capabilities.concurrency or 1, _MAX_IN_FLIGHT)
        requests = VerdictRequests(evaluator, settings.audit)
        started = time.monotonic()
        waiting = iter(enumerate(submissions))
        finished: dict[int, Answer] = {}

        async def work() -> None:
            for index, submission in waiting:
                try:
                    finished[index] = await requests.answer(settings.request(submission, sources))
                except (SetupError, StatusError, OSError, ValueError) as error:
                    finished[index] = Answer(describe(error))
                advance()
                while (printed := outcomes.total()) in finished:
                    answer = finished.pop(printed)
                    print(show(submissions[printed], answer), flush=True)
                    outcomes[_outcome(answer)] += 1
                    for_kernelbench[answer.kernelbench is not None and answer.kernelbench.correct] += 1
                # A bad line is answered without any waiting. Many in a row must not starve the event loop.
                await asyncio.sleep(0)

        with progress_bar("Judging", len(submissions)) as advance:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(width, len(submissions))):
                    workers.create_task(work())
        seconds = time.monotonic() - started
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    if settings.template.kernelbench:
        counts += f"; {for_kernelbench[True]} correct on KernelBench's terms"
    _tell(f"{len(submissions)} candidates in {seconds:.1f} s: {counts}. Judged by {judged_by(capabilities)}.")
    return EXIT_ERROR if outcomes["error"] or outcomes["on a flawed task"] else 0


def _outcome(answer: Answer) -> str:
    if isinstance(answer.result, str):
        return "on a flawed task" if answer.findings else "error"
    return stage_name(answer.result.stage)


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr)
