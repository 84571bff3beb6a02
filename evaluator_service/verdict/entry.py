"""Takes a candidate's source as far as it gets without a runner: recorded, ruled on and compiled."""

import asyncio
import random
import time
from dataclasses import dataclass

from evaluator_service.plan import effects, gradients, outputs, policy, races, weights
from evaluator_service.plan import steps as flow
from evaluator_service.plan.trials import Trials
from evaluator_service.rejection import Rejected
from evaluator_service.workers.compilers import Compilers
from evaluator_service.workers.recorders import RecordedTask
from kernel_env.v1.plan_pb2 import CompiledKernel, KernelSource, Plan
from kernel_env.v1.verdict_pb2 import POLICY_ANY, STAGE_COMPILE, STAGE_TIMEOUT, Policy, Timings
from kernel_env.v1.workers_pb2 import Answers, JudgeJob

# Not the first, so that a mistake that every call makes is reported as that.
REPEATED_TRIAL = 1


@dataclass(frozen=True)
class Submission:
    """A request, with its task recorded and its defaults filled in."""

    source: str
    task: RecordedTask
    policy: Policy.ValueType
    seed: int

    def seed_for(self, purpose: str) -> int:
        """For values that the candidate gets to see, and that must not lead back to the trials' seed."""
        return random.Random(f"{self.seed}/{purpose}").getrandbits(62)


@dataclass(frozen=True)
class Entry:
    """A candidate that compiles and keeps to the policy."""

    submission: Submission
    # What its Python was told when this plan was recorded.
    answers: Answers
    plan: Plan
    kernels: flow.Kernels
    narrow_types: list[str]


@dataclass(frozen=True)
class Reading:
    """One way to give an entry the reference's weights, as a job that lacks only its trials."""

    binding: weights.Binding
    job: JudgeJob
    is_repeated: bool

    def job_for(self, trials: Trials, reference_ms: float) -> JudgeJob:
        job = JudgeJob(trials=trials, reference_ms=reference_ms)
        job.MergeFrom(self.job)
        for spec in job.trials[REPEATED_TRIAL : REPEATED_TRIAL + 1]:
            spec.repeated = self.is_repeated
        return job


async def admit(
    submission: Submission, answers: Answers, plan: Plan, compilers: Compilers, timings: Timings
) -> Entry:
    """Raises `Rejected`. The policy comes first too, since most of it needs no compiler."""
    task, rules = submission.task.plan, submission.policy
    await asyncio.to_thread(policy.check_torch_work, plan, task, rules, None)
    started = time.monotonic()
    try:
        kernels = await compilers.compile(plan, timings)
    finally:
        timings.compile_s += time.monotonic() - started
    narrow_types = await asyncio.to_thread(policy.check_kernels, plan, task, rules, kernels)
    return Entry(submission, answers, plan, kernels, narrow_types)


async def reordered_kernels(entry: Entry, compilers: Compilers, timings: Timings) -> flow.Kernels | None:
    """Its kernels with their programs in reverse order, if any of them may hide a race."""
    suspects = await asyncio.to_thread(races.suspect_kernels, entry.plan, entry.kernels)
    if not suspects:
        return None

    async def compile_reversed(index: int) -> CompiledKernel:
        source = KernelSource(reverse_programs=True)
        source.MergeFrom(entry.plan.kernels[index])
        return await compilers.compile_one(source, timings)

    kernels = list(entry.kernels)
    for index, twin in zip(suspects, await asyncio.gather(*map(compile_reversed, suspects)), strict=True):
        if twin.error and not kernels[index].error:
            message = (
                f"It does not compile with its programs in reverse order, to look for races: {twin.error}"
            )
            raise Rejected(STAGE_TIMEOUT if twin.timed_out else STAGE_COMPILE, message)
        kernels[index] = twin
    return kernels


def readings_of(entry: Entry, memory_bytes: int) -> list[Reading]:
    """The likeliest first. Raises `Rejected` for what the plan alone shows to be wrong."""
    submission, task = entry.submission, entry.submission.task.plan
    outputs.check_memory(entry.plan, memory_bytes)
    outputs.check_outputs(entry.plan, task)
    gradients.check_passes(entry.plan, task, entry.kernels)
    written = effects.effects_of(task, with_statistics=submission.policy != POLICY_ANY)
    may_be_idle = policy.launches_may_be_idle(entry.plan, submission.policy)
    is_repeated = effects.leaves_state(entry.plan, entry.kernels)
    readings = []
    for binding in gradients.bindings_with_gradients(entry.plan, task, weights.bindings(task, entry.plan)):
        job = JudgeJob(
            task=task,
            candidate=entry.plan,
            kernels=entry.kernels,
            substitutions=binding.substitutions,
            seed=submission.seed,
            effects=effects.paired(written, task, entry.plan, binding),
            launches_may_be_idle=may_be_idle,
            check_only=task.is_variation,
        )
        if task.HasField("backward"):
            gradients.arrange(job.candidate, task, binding)
            outputs.check_outputs(job.candidate, task, with_gradients=True)
            # Gradients that the task does not have are gone now, and can't make a launch look needed.
            job.launches_may_be_idle = policy.launches_may_be_idle(job.candidate, submission.policy)
        outputs.add_copies(job.candidate, task)
        # The runner needs cubins only.
        del job.candidate.kernels[:]
        readings.append(Reading(binding, job, is_repeated))
    return readings
