"""What a runner can do, whatever it runs on."""

from typing import Protocol

from evaluator_service.replay.device import Device
from kernel_env.v1.task_pb2 import TaskAudit
from kernel_env.v1.workers_pb2 import JudgeJob, Judgement, RunnerJob, TaskJob


class Bench(Protocol):
    """A GPU (`GpuBench`), or the CPU with results from Triton's interpreter (`InterpreterBench`).

    A job raises `TaskFailed` for a trial that the reference can't run.
    """

    @property
    def device(self) -> Device: ...

    def prepare(self, job: RunnerJob) -> None:
        """Comes before every job."""

    def baseline_ms(self, job: TaskJob) -> float:
        """Tries the reference in each trial, and gives its time."""

    def audit(self, job: TaskJob) -> TaskAudit: ...

    def judge(self, job: JudgeJob) -> Judgement: ...

    def is_sound(self) -> bool:
        """Whether the last job left it fit for the next."""
