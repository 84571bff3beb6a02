"""Adds to a verdict what KernelBench would say of the candidate. The verdict itself stays as it is."""

import asyncio
import re
from collections.abc import Awaitable
from dataclasses import replace

from grpc import StatusCode

from evaluator_service.plan import outputs, traits, weights
from evaluator_service.plan import steps as flow
from evaluator_service.plan.trials import Trials
from evaluator_service.rejection import Rejected
from evaluator_service.verdict import blame, feedback
from evaluator_service.verdict.entry import Entry, Submission
from evaluator_service.verdict.proceedings import Proceedings
from evaluator_service.verdict.scoring import TUNING_MS_PER_CONFIG
from evaluator_service.workers.compilers import Compilers
from kernel_env.errors import StatusError
from kernel_env.v1.plan_pb2 import Plan, View
from kernel_env.v1.verdict_pb2 import (
    POLICY_ANY,
    STAGE_CORRECTNESS,
    STAGE_FORMAT,
    KernelBenchResult,
    Timings,
    Verdict,
)
from kernel_env.v1.workers_pb2 import Answers, JudgeJob, Judgement, Measurement, RunnerReply
from kernel_env.verdicts import MAX_FEEDBACK_CHARS

# Two CUDA events are about this far apart with nothing between them, as for a call that returns its input.
LEAST_MS = 0.003
_KERNEL_DECORATOR = re.compile(r"^[ \t]*@triton\.(jit|autotune)", re.MULTILINE)


async def beside(own: Awaitable[Verdict], proceedings: Proceedings, submission: Submission) -> Verdict:
    """Our own verdict, with both results. KernelBench also scores the tasks that our judge refuses."""
    try:
        verdict = await own
    except StatusError as error:
        reason = _task_problem(error)
        verdict = Verdict(refusal=reason, feedback=f"No verdict: {reason}"[:MAX_FEEDBACK_CHARS])
    verdict.kernelbench.CopyFrom(await _result(proceedings, replace(submission, policy=POLICY_ANY)))
    return verdict


async def _result(proceedings: Proceedings, submission: Submission) -> KernelBenchResult:
    try:
        if not _KERNEL_DECORATOR.search(submission.source):
            raise Rejected(STAGE_FORMAT, "The code has no @triton.jit or @triton.autotune.")
        entry = await proceedings.enter(await proceedings.with_pins(submission), _admit_any)
        judgement = await _judge(proceedings, entry)
        if judgement.HasField("rejection"):
            raise Rejected.from_proto(judgement.rejection)
    except Rejected as rejection:
        reason = feedback.for_rejection(rejection, submission.source)
        return KernelBenchResult(reason=reason[:MAX_FEEDBACK_CHARS])
    except StatusError as error:
        # KernelBench counts a task whose reference fails against the candidate too.
        return KernelBenchResult(reason=_task_problem(error))
    if not judgement.HasField("measurement"):
        return KernelBenchResult(correct=True)
    return timed(entry.plan, judgement.measurement)


def timed(plan: Plan, measured: Measurement) -> KernelBenchResult:
    """KernelBench rounds each time to three digits before it divides, which decides fast_1 in a near tie."""
    tuning_ms = TUNING_MS_PER_CONFIG * traits.retuned_configs(plan)
    candidate_ms, reference_ms = (
        float(f"{max(ms, LEAST_MS):.3g}")
        for ms in (measured.candidate_ms + tuning_ms, measured.reference_ms[0])
    )
    return KernelBenchResult(
        correct=True,
        speedup=reference_ms / candidate_ms,
        candidate_ms=candidate_ms,
        reference_ms=reference_ms,
    )


async def _admit_any(
    submission: Submission, answers: Answers, plan: Plan, compilers: Compilers, timings: Timings
) -> Entry:
    """KernelBench has no policy: the kernels need not even be launched."""
    return Entry(submission, answers, plan, await compilers.compile(plan, timings), [])


async def _judge(proceedings: Proceedings, entry: Entry) -> Judgement:
    task, backend = entry.submission.task, proceedings.backend
    job = await asyncio.to_thread(_job, entry, backend.limits.candidate_bytes)
    async with proceedings.pool.hold(proceedings.timings, confined=task.plan.reads_data) as runner:
        # This sets the candidate's deadline, and shows that the reference runs by itself.
        job.reference_ms = (await proceedings.baselines.eager(task, runner)).reference_ms

        async def attempt(trials: Trials) -> RunnerReply:
            return await backend.judge(runner, proceedings.recorders, entry, job)

        async def no_varied_trials(afresh: bool) -> Trials:
            return []

        return await blame.run_candidate(task, [], attempt, no_varied_trials)


def _job(entry: Entry, memory_bytes: int) -> JudgeJob:
    plan, task = entry.plan, entry.submission.task.plan
    outputs.check_memory(plan, memory_bytes)
    got, want = ([_type_of(view) for view in each.steady.outputs] for each in (plan, task))
    if got != want:
        raise Rejected(
            STAGE_CORRECTNESS, f"It returns {', '.join(got)}, and the reference {', '.join(want)}."
        )
    # Both modules are given these tensors. Each draws its other weights by itself.
    arguments = {view.buffer for view in flow.tensors_in(task.init_arguments)}
    job = JudgeJob(
        kernelbench=True,
        task=task,
        candidate=plan,
        kernels=entry.kernels,
        seed=entry.submission.seed,
        substitutions=[
            substitution
            for substitution in weights.bindings(task, plan)[0].substitutions
            if task.weights[substitution.reference_weight].view.buffer in arguments
        ],
    )
    # The runner needs cubins only.
    del job.candidate.kernels[:]
    return job


def _type_of(view: View) -> str:
    return f"{view.dtype}{list(view.shape)}"


def _task_problem(error: StatusError) -> str:
    """Any other status is the evaluator's own failure, and goes on to the client."""
    if error.code is not StatusCode.FAILED_PRECONDITION:
        raise error
    return error.message
