"""Gets verdicts for `kernel-env evaluate`, many at once, and prints them in input order."""

import asyncio
import sys
import time
from collections import Counter
from pathlib import Path

from grpc import StatusCode

from kernel_env.env_calls import Backoff, RetryPolicy
from kernel_env.errors import SetupError, StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.service_options import ServiceOptions
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.verdict_pb2 import STAGE_COMPILED, Verdict
from kernel_env.verdicts import stage_name
from kernel_env_cli.evaluate.output import as_json_line, as_row, as_text
from kernel_env_cli.evaluate.submissions import Sources, Submission, read_batch
from kernel_env_cli.evaluators import open_evaluator
from kernel_env_cli.failures import describe
from kernel_env_cli.progress import progress_bar

# Time for an evaluator to restart.
_PATIENCE_S = 30.0
_MAX_IN_FLIGHT = 1024


async def evaluate_one(
    submission: Submission, settings: EvaluateRequest, options: ServiceOptions, as_json: bool
) -> bool:
    """Whether the candidate passed."""
    sources = Sources(options.task_paths)
    request = _request(submission, settings, sources)
    async with open_evaluator(options, sources.owns) as evaluator:
        await evaluator.capabilities()
        verdict = await _Retries(evaluator).evaluate(request)
        print(as_json_line(submission, verdict) if as_json else as_text(verdict), flush=True)
    return verdict.stage >= STAGE_COMPILED


async def evaluate_batch(
    path: Path, settings: EvaluateRequest, options: ServiceOptions, as_json: bool
) -> bool:
    """Whether every line got a verdict."""
    submissions = read_batch(path)
    sources = Sources(options.task_paths, path.parent)
    stages: Counter[str] = Counter()
    async with open_evaluator(options, sources.owns) as evaluator:
        # Twice the slots keeps the evaluator fed without filling a queue that others share.
        width = min(2 * (await evaluator.capabilities()).concurrency or 1, _MAX_IN_FLIGHT)
        retries = _Retries(evaluator)
        started = time.monotonic()
        waiting = iter(enumerate(submissions))
        finished: dict[int, Verdict | str] = {}

        async def work() -> None:
            for index, submission in waiting:
                try:
                    finished[index] = await retries.evaluate(_request(submission, settings, sources))
                except (SetupError, StatusError, OSError, ValueError) as error:
                    finished[index] = describe(error)
                advance()
                while (printed := stages.total()) in finished:
                    result = finished.pop(printed)
                    print((as_json_line if as_json else as_row)(submissions[printed], result), flush=True)
                    stages["error" if isinstance(result, str) else stage_name(result.stage)] += 1
                # An answer that took no waiting must not keep signals and the other workers out.
                await asyncio.sleep(0)

        with progress_bar("Judging", len(submissions)) as advance:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(width, len(submissions))):
                    workers.create_task(work())
    counts = ", ".join(f"{count} {stage}" for stage, count in stages.most_common())
    print(f"{len(submissions)} candidates in {time.monotonic() - started:.1f} s: {counts}", file=sys.stderr)
    return not stages["error"]


def _request(submission: Submission, settings: EvaluateRequest, sources: Sources) -> EvaluateRequest:
    if submission.problem:
        raise SetupError(submission.problem)
    request = EvaluateRequest(task=sources.task(submission.task), code=sources.code(submission))
    request.MergeFrom(settings)
    return request


class _Retries:
    """Waits for an evaluator that is full or restarting, but for a lost one only once, not once a line."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._gave_up = False

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        backoff = Backoff(RetryPolicy(0 if self._gave_up else _PATIENCE_S))
        while True:
            try:
                verdict = await self._evaluator.evaluate(request)
            except StatusError as error:
                await asyncio.sleep(self._pause_s(backoff, error))
            else:
                self._gave_up = False
                return verdict

    def _pause_s(self, backoff: Backoff, error: StatusError) -> float:
        if error.code is StatusCode.RESOURCE_EXHAUSTED:
            # A full queue is no fault, so it is waited out for as long as it takes.
            return 1.0
        try:
            return backoff.pause_after(error)
        except StatusError:
            self._gave_up |= error.retryable
            raise
