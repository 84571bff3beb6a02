"""Settles whose fault a failure on a runner is: the task's, the candidate's, or the evaluator's own.

- A trial that the reference can't run gives way to a milder one. If it can't run as written, it is broken.
- A runner that dies gets a second chance, on a new process that has passed its self-test.
- A candidate's fault, hang or crash counts only once the reference is known to get through those trials.
"""

from collections.abc import Awaitable, Callable

from evaluator_service.plan.trials import Trials, with_milder
from evaluator_service.rejection import Rejected
from evaluator_service.workers.recorders import RecordedTask, broken_task
from evaluator_service.workers.runner_process import RunnerDied
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS, STAGE_RUNTIME
from kernel_env.v1.workers_pb2 import Judgement, RunnerReply

# Runs one job on these trials.
type Attempt = Callable[[Trials], Awaitable[RunnerReply]]

_CRASHED = Rejected(STAGE_RUNTIME, "It crashed the runner. Check for out-of-bounds writes.")


async def run_task(task: RecordedTask, trials: Trials, attempt: Attempt) -> tuple[RunnerReply, Trials]:
    """For a job on the task alone. Also gives the trials that it got through."""
    try:
        return await _until_answered(task, trials, attempt)
    except RunnerDied as death:
        raise broken_task(task.task, f"running it crashed two runners ({death})") from None


async def run_candidate(
    task: RecordedTask, trials: Trials, attempt: Attempt, usable_trials: Callable[[bool], Awaitable[Trials]]
) -> Judgement:
    """`usable_trials(afresh)` gives the trials that the reference gets through alone."""
    judgement = await _judgement(task, trials, attempt)
    if not judgement.HasField("rejection") or judgement.rejection.stage == STAGE_CORRECTNESS:
        # The reference has run on all that the candidate got.
        return judgement
    usable = await usable_trials(judgement.rejection == _CRASHED.to_proto())
    return judgement if usable == trials else await _judgement(task, usable, attempt)


async def _judgement(task: RecordedTask, trials: Trials, attempt: Attempt) -> Judgement:
    try:
        return (await _until_answered(task, trials, attempt))[0].judgement
    except RunnerDied:
        return Judgement(rejection=_CRASHED.to_proto())


async def _until_answered(task: RecordedTask, trials: Trials, attempt: Attempt) -> tuple[RunnerReply, Trials]:
    """Raises `RunnerDied` at the second death."""
    has_died = False
    while True:
        try:
            reply = await attempt(trials)
        except RunnerDied:
            if has_died:
                raise
            has_died = True
            continue
        if not reply.HasField("task_fault"):
            return reply, trials
        if (milder := with_milder(task.plan, trials, reply.task_fault.trial) if trials else None) is None:
            raise broken_task(task.task, reply.task_fault.message)
        trials = milder
