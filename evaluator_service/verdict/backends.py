"""Where kernels run: on GPUs, or in Triton's interpreter. The rest of the service never asks which."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from evaluator_service.options import EvaluatorOptions
from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected, beyond_interpreter
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.verdict.entry import Entry
from evaluator_service.workers.recorders import Recorders
from evaluator_service.workers.runner_process import Runner, Seat
from kernel_env.errors import SetupError
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, BACKEND_INTERPRETER, GetCapabilitiesResponse, Gpu
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS
from kernel_env.v1.workers_pb2 import JudgeJob, Judgement, RunnerJob, RunnerReply, Survey

GPU_SPARES = 3
MAX_CPU_RUNNERS = 8


@dataclass(frozen=True)
class Limits:
    """The memory that a task, and then a candidate, may hold at once."""

    task_bytes: int
    candidate_bytes: int
    # Ends a sentence such as "it needs 384 MiB, and this GPU has 80 MiB".
    holder: str


class Backend(Protocol):
    # One for each runner.
    seats: Sequence[Seat]
    limits: Limits
    # Whether a task's INTERPRETER_SIZES apply.
    shrinks_tasks: bool
    # Whether it runs the compiled kernels, so that their programs can be put in another order.
    runs_cubins: bool

    def capabilities(self) -> GetCapabilitiesResponse: ...

    def runs_natively(self, task: KernelTask) -> bool:
        """Whether the task's own Python may run, as the audit's timing and `torch.compile` need."""

    def can_use_compile_baseline(self, task: KernelTask) -> bool: ...

    async def judge(
        self, runner: Runner, recorders: Recorders, entry: Entry, job: JudgeJob
    ) -> RunnerReply: ...


def choose_backend(survey: Survey, options: EvaluatorOptions) -> Backend:
    """The interpreter only on a machine without an NVIDIA driver, or when the options ask for no GPU."""
    if survey.driver_problem and options.gpus != ():
        raise SetupError(
            f"this machine has an NVIDIA driver, but torch {survey.torch_version} can't use it "
            f"({survey.driver_problem}); update the driver, install a torch that was built for it, "
            "or ask for --evaluator interpreter"
        )
    indices = range(len(survey.gpus)) if options.gpus is None else options.gpus
    if missing := [index for index in indices if not 0 <= index < len(survey.gpus)]:
        raise SetupError(f"there is no GPU {missing[0]}: {len(survey.gpus)} are visible")
    if len(models := {survey.gpus[index].name for index in indices}) > 1:
        raise SetupError(f"the GPUs differ ({', '.join(sorted(models))}): pick one model with --gpus")
    if indices:
        return Gpus([Seat(survey.gpus[index], index, GPU_SPARES) for index in indices], options)
    return Interpreter(min(options.workers, MAX_CPU_RUNNERS))


class Gpus:
    shrinks_tasks = False
    runs_cubins = True

    def __init__(self, seats: Sequence[Seat], options: EvaluatorOptions) -> None:
        self.seats = seats
        self.limits = Limits(seats[0].gpu.memory_bytes, seats[0].gpu.memory_bytes, "this GPU has")
        self._is_operators_task = options.is_operators_task

    def capabilities(self) -> GetCapabilitiesResponse:
        return GetCapabilitiesResponse(backend=BACKEND_GPU, gpus=[seat.gpu for seat in self.seats])

    def runs_natively(self, task: KernelTask) -> bool:
        return self._is_operators_task(task)

    def can_use_compile_baseline(self, task: KernelTask) -> bool:
        return self.runs_natively(task)

    async def judge(self, runner: Runner, recorders: Recorders, entry: Entry, job: JudgeJob) -> RunnerReply:
        return await runner.ask(RunnerJob(judge=job))


class Interpreter:
    """Kernels run inside the sandbox, and a runner on the CPU compares their results."""

    limits = Limits(32 << 20, 1 << 30, "without a GPU, the interpreter takes")
    shrinks_tasks = True
    runs_cubins = False

    def __init__(self, runners: int) -> None:
        gpus = [Gpu.FromString(DEFAULT_TARGET.SerializeToString()) for _ in range(runners)]
        self.seats: Sequence[Seat] = [Seat(gpu, index=None, spares=0) for gpu in gpus]

    def capabilities(self) -> GetCapabilitiesResponse:
        return GetCapabilitiesResponse(backend=BACKEND_INTERPRETER)

    def runs_natively(self, task: KernelTask) -> bool:
        return False

    def can_use_compile_baseline(self, task: KernelTask) -> bool:
        """Nothing is timed, so the baseline makes no difference."""
        return True

    async def judge(self, runner: Runner, recorders: Recorders, entry: Entry, job: JudgeJob) -> RunnerReply:
        if job.tune_only:
            return RunnerReply(judgement=Judgement(best_configs=flow.first_configs(entry.plan)))
        if any(source.gluon for source in entry.plan.kernels):
            raise beyond_interpreter("it has no Gluon")
        try:
            job.runs.CopyFrom(await recorders.interpret(entry.submission.source, entry.answers, job))
        except Rejected as rejection:
            return RunnerReply(judgement=Judgement(rejection=rejection.to_proto()))
        reply = await runner.ask(RunnerJob(judge=job))
        is_wrong = reply.judgement.rejection.stage == STAGE_CORRECTNESS
        for lacking in ("float8_e4m3fn", "float8_e5m2"):
            if is_wrong and any(lacking in kernel.float_types for kernel in entry.kernels):
                raise beyond_interpreter(f"it does not round {lacking} as a GPU does")
        return reply
