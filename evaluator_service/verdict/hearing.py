"""A candidate's time on a runner: the jobs that it takes to get one judgement."""

from collections.abc import Sequence
from dataclasses import replace

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.trials import Trials
from evaluator_service.verdict import blame, feedback
from evaluator_service.verdict.backends import Backend
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.verdict.entry import Entry, Reading
from evaluator_service.workers.recorders import Recorders
from evaluator_service.workers.runner_process import Runner
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS
from kernel_env.v1.workers_pb2 import JudgeJob, Judgement, RunnerReply


class Hearing:
    """The caller holds the runner for as long as it uses this."""

    def __init__(
        self, entry: Entry, runner: Runner, backend: Backend, recorders: Recorders, baselines: Baselines
    ) -> None:
        self._entry = entry
        self._runner = runner
        self._backend = backend
        self._recorders = recorders
        self._baselines = baselines

    async def judge(self, readings: Sequence[Reading], reordered: flow.Kernels | None) -> Judgement:
        """A candidate is right if any reading of its weights makes it so. Else the furthest one counts."""
        mismatches: list[Judgement] = []
        for reading in readings:
            judgement = await self._run(reading)
            if judgement.rejection.stage != STAGE_CORRECTNESS:
                is_right = not judgement.HasField("rejection")
                return await self._find_race(reading, reordered, judgement) if is_right else judgement
            judgement.rejection.message += self._hints(reading, judgement)
            mismatches.append(judgement)
        return max(mismatches, key=lambda judgement: len(judgement.trials))

    async def tune(self, reading: Reading) -> Judgement:
        """Only finds the best config of each autotuner."""
        return await self._run(_changed(reading, JudgeJob(tune_only=True)))

    async def _find_race(
        self, reading: Reading, reordered: flow.Kernels | None, passed: Judgement
    ) -> Judgement:
        if reordered is None:
            return passed
        backwards = _changed(reading, JudgeJob(untimed=True))
        del backwards.job.kernels[:]
        backwards.job.kernels.extend(reordered)
        judgement = await self._run(backwards)
        if not judgement.HasField("rejection"):
            return passed
        judgement.rejection.message = f"{feedback.RACE} {judgement.rejection.message}"
        return judgement

    async def _run(self, reading: Reading) -> Judgement:
        task, runner = self._entry.submission.task, self._runner
        baseline = await self._baselines.eager(task, runner)

        async def attempt(trials: Trials) -> RunnerReply:
            job = reading.job_for(trials, baseline.reference_ms)
            return await self._backend.judge(runner, self._recorders, self._entry, job)

        async def usable_trials(afresh: bool) -> Trials:
            is_known = baseline.covers_all_trials and not afresh
            return (baseline if is_known else await self._baselines.on_all_trials(task, runner)).trials

        return await blame.run_candidate(task, baseline.trials, attempt, usable_trials)

    def _hints(self, reading: Reading, mismatch: Judgement) -> str:
        if not mismatch.trials:
            return ""
        entry = self._entry
        tuning_shows = len(mismatch.trials) == 1 and traits.tuning_feeds_on_itself(entry.plan, entry.kernels)
        return feedback.for_unmatched_weights(reading.binding) + feedback.TUNING_HINT * tuning_shows


def _changed(reading: Reading, settings: JudgeJob) -> Reading:
    settings.MergeFrom(reading.job)
    return replace(reading, job=settings)
