"""The runner of a machine without a GPU. Kernels have run in the sandbox, and it compares their results."""

import secrets

import torch

from evaluator_service.judge import audit, compare, kernelbench
from evaluator_service.judge.judge import Judge, OverflowCheck
from evaluator_service.judge.reference import Reference
from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draw, Draws
from evaluator_service.replay.module import Run
from evaluator_service.replay.watchdog import Watchdog
from kernel_env.v1.task_pb2 import TaskAudit
from kernel_env.v1.verdict_pb2 import STAGE_RUNTIME
from kernel_env.v1.workers_pb2 import JudgeJob, Judgement, RunnerJob, TaskJob


class InterpreterBench:
    def __init__(self, watchdog: Watchdog) -> None:
        self.device = Device(watchdog)
        compare.warm_up(self.device.torch)

    def prepare(self, job: RunnerJob) -> None:
        pass

    def baseline_ms(self, job: TaskJob) -> float:
        reference, overflow = Reference(job.task, self.device), OverflowCheck(job.task)
        draws = Draws(secrets.randbits(62))
        for draw in [draws.of_trial(*trial) for trial in enumerate(job.trials)] or [draws.of_trial()]:
            overflow.check(draw, all(map(compare.is_finite, reference.results(draw))))
        return 0.0

    def audit(self, job: TaskJob) -> TaskAudit:
        return TaskAudit(
            findings=audit.findings(audit.reference_with_effects(job.task, self.device), job.trials)
        )

    def judge(self, job: JudgeJob) -> Judgement:
        reference = Reference(job.task, self.device, [effect.reference for effect in job.effects])
        judge = Judge(job, reference)
        try:
            if job.kernelbench:
                plain = kernelbench.PlainReference(job.task, self.device)
                for draw in kernelbench.draws_of(job):
                    plain.check(draw, _interpreted(job, draw).results)
                return Judgement()
            for draw in judge.draws():
                if draw.seed not in job.runs.outputs:
                    # The sandbox stops at inputs that the task can't make, and then so will this.
                    reference.results(draw)
                judge.check(draw, _interpreted(job, draw))
        except Rejected as rejection:
            return Judgement(trials=judge.trials, rejection=rejection.to_proto())
        return Judgement(trials=judge.trials)

    def is_sound(self) -> bool:
        """No candidate's code runs in this process."""
        return True


def _interpreted(job: JudgeJob, draw: Draw) -> Run:
    views = [*job.task.steady.outputs, *(effect.reference for effect in job.effects)]
    raw = job.runs.outputs[draw.seed].tensors
    if [len(data) for data in raw] != [flow.view_bytes(view) for view in views]:
        raise Rejected(STAGE_RUNTIME, "The interpreter's outputs are missing or have the wrong size.")
    flat = (
        tensors.from_bytes(data).view(getattr(torch, v.dtype)) for data, v in zip(raw, views, strict=True)
    )
    return Run([values.view(tuple(view.shape)) for values, view in zip(flat, views, strict=True)])
