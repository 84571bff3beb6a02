"""Takes a compiled candidate through a runner, and settles whose fault any failure is."""

from dataclasses import dataclass

from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.plan.weights import Binding
from evaluator_service.rejection import Rejected
from evaluator_service.verdict import feedback
from evaluator_service.verdict.baselines import Baselines, ask_undisturbed
from evaluator_service.workers.recorders import RecordedTask, Recorders, beyond_interpreter, broken_task
from evaluator_service.workers.runner_process import Runner, RunnerDied
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.workers_pb2 import JudgeJob, RunnerJob, RunnerReply
from kernel_env.verdicts import SUSPICIOUS_SPEEDUP

# What Triton's autotuner keeps the GPU busy for, whatever the kernel: 25 ms of warm-up and 100 ms of runs.
TUNING_MS_PER_CONFIG = 125.0
_PASSED = (pb.STAGE_CHECKED, pb.STAGE_TIMED)
# The reference has run on every input that the candidate got.
_COMPARED = (*_PASSED, pb.STAGE_CORRECTNESS)


@dataclass(frozen=True)
class Entry:
    """A candidate that has passed everything that needs no runner."""

    source: str
    task: RecordedTask
    plan: Plan
    kernels: flow.Kernels
    bindings: list[Binding]
    seed: int
    baseline: pb.Baseline.ValueType


class Judging:
    """One evaluation's turn on one runner. It fills in `verdict`, and raises `Rejected` for a failure."""

    def __init__(
        self, entry: Entry, runner: Runner, baselines: Baselines, recorders: Recorders, verdict: pb.Verdict
    ) -> None:
        self._entry = entry
        self._runner = runner
        self._baselines = baselines
        self._recorders = recorders
        self._verdict = verdict
        self._on_gpu = runner.index >= 0

    async def run(self) -> str:
        """The message for a correct candidate."""
        entry, verdict = self._entry, self._verdict
        verdict.gpu_id = self._runner.gpu.id
        furthest: tuple[RunnerReply, Binding] | None = None
        for binding in entry.bindings:
            reply = await self._with_usable_inputs(binding)
            if furthest is None or _progress(reply.verdict) > _progress(furthest[0].verdict):
                furthest = reply, binding
            # With the wrong weights, even the first trial fails.
            if reply.verdict.stage != pb.STAGE_CORRECTNESS or len(reply.verdict.trials) != 1:
                break
        assert furthest is not None
        reply, binding = furthest
        verdict.MergeFrom(reply.verdict)
        if verdict.stage == pb.STAGE_TIMED:
            reference_ms = await self._baselines.confirmed_ms(entry.task, self._runner, reply.reference_ms)
            return await self._score(reference_ms)
        if verdict.stage == pb.STAGE_CHECKED:
            return feedback.for_checked(verdict)
        mismatch = verdict.stage == pb.STAGE_CORRECTNESS and bool(verdict.trials)
        if (
            mismatch
            and not self._on_gpu
            and any("bfloat16" in kernel.float_types for kernel in entry.kernels)
        ):
            raise beyond_interpreter("it has no bfloat16 arithmetic")
        note = feedback.for_unmatched_weights(binding) if mismatch else ""
        if mismatch and len(verdict.trials) == 1 and traits.tuning_feeds_on_itself(entry.plan, entry.kernels):
            note += feedback.TUNING_HINT
        raise Rejected(verdict.stage, reply.verdict.feedback + note, reply.line)

    async def _with_usable_inputs(self, binding: Binding) -> RunnerReply:
        task, crashes, has_run_alone = self._entry.task, 0, False
        baseline = await self._baselines.eager(task, self._runner)
        kinds = baseline.kinds
        while True:
            reply = await self._attempt(binding, kinds, baseline.reference_ms)
            crashes += reply.spent
            task_in_doubt = (crashes == 2 or not baseline.covers_all_kinds) and not has_run_alone
            if reply.verdict.stage not in _COMPARED and task_in_doubt:
                # A fault or hang is not the candidate's if the reference can't take those inputs either.
                baseline, has_run_alone = await self._baselines.on_all_kinds(task, self._runner, kinds), True
                if baseline.kinds != kinds:
                    kinds, crashes = baseline.kinds, 0
                    continue
            if reply.HasField("verdict"):
                return reply
            if reply.spent:
                if crashes == 2:
                    # Twice, once on a new runner, and the task alone is fine.
                    raise Rejected(pb.STAGE_RUNTIME, "It crashed the runner. Check for out-of-bounds writes.")
            elif reply.task_fault.kind == pb.INPUT_KIND_TASK:
                raise broken_task(task.task, reply.task_fault.message)
            else:
                kinds = traits.without(kinds, reply.task_fault.kind)

    async def _attempt(self, binding: Binding, kinds: traits.Kinds, reference_ms: float) -> RunnerReply:
        entry = self._entry
        job = JudgeJob(
            task=entry.task.plan,
            candidate=entry.plan,
            kernels=entry.kernels,
            substitutions=binding.substitutions,
            seed=entry.seed,
            kinds=kinds,
            reference_ms=reference_ms,
        )
        try:
            if not self._on_gpu:
                job.runs.CopyFrom(await self._recorders.interpret(entry.source, job))
            return await ask_undisturbed(self._runner, RunnerJob(judge=job))
        except Rejected as rejection:
            verdict = pb.Verdict(stage=rejection.stage, feedback=rejection.message)
            return RunnerReply(verdict=verdict, line=rejection.line)
        except RunnerDied:
            return RunnerReply(spent=True)

    async def _score(self, reference_ms: float) -> str:
        entry, verdict = self._entry, self._verdict
        against_compile = entry.baseline == pb.BASELINE_COMPILE
        compiled_ms = await self._baselines.compiled_ms(entry.task, self._runner, measure=against_compile)
        if compiled_ms is not None:
            verdict.compiled_reference_ms = compiled_ms
        if configs := sum(step.choice.retuned_configs for step in entry.plan.steady.steps):
            tuning_ms = TUNING_MS_PER_CONFIG * configs
            verdict.candidate_ms += tuning_ms
            verdict.profile.add(name=feedback.RETUNING, calls=configs, device_ms=tuning_ms)
            verdict.profile.sort(key=lambda step: -step.device_ms)
        baseline_ms = verdict.compiled_reference_ms if against_compile else reference_ms
        verdict.reference_ms = reference_ms
        verdict.speedup = baseline_ms / verdict.candidate_ms
        verdict.triton_share = sum(e.device_ms for e in verdict.profile if e.triton) / verdict.candidate_ms
        traffic_bytes = traits.least_traffic_bytes(entry.task.plan)
        verdict.bandwidth_floor_ms = 1000 * traffic_bytes / self._runner.gpu.bandwidth_bytes_per_s
        too_fast = verdict.candidate_ms < verdict.bandwidth_floor_ms
        verdict.suspicious = too_fast or verdict.speedup > SUSPICIOUS_SPEEDUP
        return feedback.for_timed(verdict, baseline_ms, "torch.compile" if against_compile else "PyTorch")


def _progress(verdict: pb.Verdict) -> tuple[bool, int]:
    return verdict.stage in _PASSED, len(verdict.trials)
