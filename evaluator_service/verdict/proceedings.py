"""Takes a candidate to its verdict on one workload: record, rule, compile, judge, score.

Each step returns what the next one needs. A candidate's failure leaves by `Rejected`, and becomes a verdict.
The evaluator's own failure leaves by `InfrastructureFault`, and never does.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from grpc import StatusCode

from evaluator_service.plan import readable
from evaluator_service.rejection import Rejected
from evaluator_service.verdict import scoring, variations
from evaluator_service.verdict.backends import Backend
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.verdict.entry import Entry, Reading, Submission, admit, readings_of, reordered_kernels
from evaluator_service.verdict.hearing import Hearing
from evaluator_service.workers.compilers import Compilers
from evaluator_service.workers.recorders import RecordedTask, Recorders
from evaluator_service.workers.runner_pool import RunnerPool
from evaluator_service.workers.runner_process import Runner
from kernel_env.errors import StatusError
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.workers_pb2 import Answers, Judgement
from kernel_env.verdicts import make_verdict, message_of

# Each answer to a question about a compiled kernel can lead to a new question.
MAX_RECORDINGS = 5
_ENDLESS_QUESTIONS = (
    f"After {MAX_RECORDINGS} rounds of answers it still reads the n_regs, metadata or best_config of a new "
    "kernel. Let triton.autotune choose among them."
)

# Rules on a recorded plan and compiles it, as `entry.admit` does.
type Admission = Callable[[Submission, Answers, Plan, Compilers, pb.Timings], Awaitable[Entry]]


@dataclass
class Proceedings:
    """For one request."""

    recorders: Recorders
    compilers: Compilers
    backend: Backend
    pool: RunnerPool
    baselines: Baselines
    request: EvaluateRequest
    timings: pb.Timings
    # One workload with other values is enough to show that they are hard-coded.
    has_varied: bool = False

    async def verdict(self, submission: Submission) -> pb.Verdict:
        try:
            entry = await self.enter(await self.with_pins(submission))
            if self.request.compile_only:
                return scoring.compiled(entry)
            verdict = await self._judge(entry)
        except Rejected as rejection:
            return scoring.rejected(rejection, submission.source)
        # By reading inputs, a candidate keeps this workload's trials from rearranging them.
        has_pinned = entry.submission.task is not submission.task
        if verdict.correct and (has_pinned or not self.has_varied):
            return await self._failure_on_other_values(entry.submission) or verdict
        return verdict

    async def _failure_on_other_values(self, submission: Submission) -> pb.Verdict | None:
        task = submission.task
        pin_seed = submission.seed_for("variation") if task.plan.HasField("pins") else None
        for variation in variations.variations_of(task.plan):
            variation.seed = submission.seed_for("variation")
            try:
                varied = await self.recorders.redrawn(task, pin_seed, variation)
                if variations.is_unfit(varied.plan, task.plan):
                    continue
                verdict = await self._judge(await self.enter(replace(submission, task=varied)))
            except Rejected as rejection:
                verdict = scoring.rejected(rejection, submission.source)
            except StatusError as error:
                # The task breaks on these values, so milder ones are tried.
                if error.code is not StatusCode.FAILED_PRECONDITION:
                    raise
                continue
            self.has_varied = True
            if verdict.correct:
                return None
            message = variations.circumstances(variation) + message_of(verdict)
            verdict.MergeFrom(make_verdict(verdict.stage, message))
            return verdict
        return None

    async def with_pins(self, submission: Submission) -> Submission:
        """With new values in the inputs that the task's own Python reads, if it reads any."""
        return await self._pinned(submission) if submission.task.plan.HasField("pins") else submission

    async def _pinned(self, submission: Submission) -> Submission:
        """With new values in the inputs that Python reads."""
        task = await self.recorders.redrawn(submission.task, submission.seed_for("pins"))
        return replace(submission, task=task)

    async def _judge(self, entry: Entry) -> pb.Verdict:
        task, readings = entry.submission.task, await self._readings(entry)
        looks_for_races = self.backend.runs_cubins and not task.plan.is_variation
        reordered = await reordered_kernels(entry, self.compilers, self.timings) if looks_for_races else None
        async with self.pool.hold(self.timings, confined=task.plan.reads_data) as runner:
            judgement = await self._hearing(entry, runner).judge(readings, reordered)
            baselines = await self._baseline_times(task, runner, judgement)
        return scoring.judged(entry, judgement, runner.gpu, baselines)

    async def enter(self, submission: Submission, admit: Admission = admit) -> Entry:
        """Records once, unless the Python asks for values or about a compiled kernel: then it runs again."""
        answers, timings = Answers(), self.timings
        for _ in range(MAX_RECORDINGS):
            task = submission.task.plan
            plan, questions = await self.recorders.candidate(submission.source, task, answers, timings)
            if questions.inputs:
                if task.HasField("pins") or not readable.open_to_candidates(task):
                    raise Rejected(pb.STAGE_FORMAT, "The module tampered with the recorder.")
                submission = await self._pinned(submission)
                continue
            if questions.kernels:
                kernels = await asyncio.gather(
                    *(self.compilers.compile_one(k, timings) for k in questions.kernels)
                )
                for source, kernel in zip(questions.kernels, kernels, strict=True):
                    answers.kernels.add(source=source, compiled=kernel).compiled.ClearField("cubin")
                continue
            entry = await admit(submission, answers, plan, self.compilers, timings)
            if not questions.groups or self.request.compile_only:
                return entry
            reading = (await self._readings(entry))[0]
            async with self.pool.hold(timings, confined=task.reads_data) as runner:
                tuned = await self._hearing(entry, runner).tune(reading)
            if tuned.HasField("rejection"):
                raise Rejected.from_proto(tuned.rejection)
            answers.best_configs.update(
                {group: tuned.best_configs.get(group, "") for group in questions.groups}
            )
        raise Rejected(pb.STAGE_FORMAT, _ENDLESS_QUESTIONS)

    async def _readings(self, entry: Entry) -> list[Reading]:
        return await asyncio.to_thread(readings_of, entry, self.backend.limits.candidate_bytes)

    def _hearing(self, entry: Entry, runner: Runner) -> Hearing:
        return Hearing(entry, runner, self.backend, self.recorders, self.baselines)

    async def _baseline_times(
        self, task: RecordedTask, runner: Runner, judgement: Judgement
    ) -> scoring.BaselineTimes | None:
        """None for a candidate that was not timed."""
        if not judgement.HasField("measurement"):
            return None
        against_compile = self.request.baseline == pb.BASELINE_COMPILE
        eager_ms = await self.baselines.confirmed_ms(task, runner, judgement.measurement.reference_ms)
        compiled_ms = await self.baselines.compiled_ms(task, runner, measure=against_compile)
        return scoring.BaselineTimes(eager_ms, compiled_ms, against_compile)
