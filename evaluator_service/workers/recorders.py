"""Sends modules to sandboxed recorders, and believes only what it has validated."""

import asyncio
import re
import time
from dataclasses import dataclass, replace
from typing import cast

from google.protobuf.message import DecodeError
from grpc import StatusCode

from evaluator_service.cache import DiskCache, content_key
from evaluator_service.plan import cost, readable, traits
from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import PRECISIONS
from evaluator_service.plan.validate import (
    MAX_PLAN_BYTES,
    require,
    validate_candidate,
    validate_kernel,
    validate_task,
)
from evaluator_service.rejection import Rejected, beyond_interpreter
from evaluator_service.sandbox.fork_server import Ending, ForkServer
from evaluator_service.verdict.feedback import with_printed_cause, without_folders
from kernel_env.errors import StatusError
from kernel_env.server.shared_work import SharedWork
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import Buffer, Pins, Plan
from kernel_env.v1.task_pb2 import KernelTask, WorkloadDescription
from kernel_env.v1.verdict_pb2 import (
    STAGE_COMPILE,
    STAGE_CORRECTNESS,
    STAGE_FORMAT,
    STAGE_RUNTIME,
    STAGE_TIMEOUT,
    Timings,
)
from kernel_env.v1.workers_pb2 import (
    Answers,
    InterpretedRuns,
    JudgeJob,
    Questions,
    RecordJob,
    RecordReply,
    TaskSetup,
    Variation,
)

# A task's author is not being scored, and the interpreter is slow through no fault of the kernel.
PATIENT_FACTOR = 4
# Kernels whose registers or shared memory one candidate may read. Each costs a compilation of its own.
MAX_ASKED_KERNELS = 12
MAX_RUNS_BYTES = 256 << 20
# Triton raises only this, and MLIR prints the cause with its place.
_INVALID_IR = "error encountered during parsing"
_PRINTED_LINE = re.compile(r"<module>:(\d{1,9}):\d+: error")


@dataclass(frozen=True)
class RecordedTask:
    """One workload of a task, with its validated plan."""

    task: KernelTask
    setup: TaskSetup
    # Names the setup, the GPU model and the toolchain.
    key: bytes
    plan: Plan
    # The key that it has before any value is pinned or varied.
    workload_key: bytes

    @property
    def workload(self) -> WorkloadDescription:
        return self.plan.workloads[self.setup.workload]


def broken_task(task: KernelTask, problem: str) -> StatusError:
    as_cast = f" as cast to {PRECISIONS[task.precision]}" if task.precision in PRECISIONS else ""
    message = f"the task {task.id[:200]} is broken{as_cast}: {without_folders(problem)}"
    return StatusError(StatusCode.FAILED_PRECONDITION, message)


def as_python_reads_it(source: str) -> str:
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class Recorders:
    def __init__(
        self,
        server: ForkServer,
        workers: int,
        limit_s: float,
        gpu: Gpu,
        shrinks_tasks: bool,
        cache: DiskCache,
    ) -> None:
        self._server = server
        self._turns = asyncio.Semaphore(workers)
        self._limit_s = limit_s
        self._gpu = gpu
        self._shrinks_tasks = shrinks_tasks
        self._cache = cache
        self._recording: SharedWork[bytes] = SharedWork()

    async def workloads(self, task: KernelTask) -> list[RecordedTask]:
        """The task at each of its workloads."""
        first = await self.task(task)
        others = await asyncio.gather(
            *(self.task(task, index) for index in range(1, len(first.plan.workloads))), return_exceptions=True
        )
        for other in others:
            if isinstance(other, BaseException):
                raise other
        return [first, *cast(list[RecordedTask], others)]

    async def task(self, task: KernelTask, workload: int = 0) -> RecordedTask:
        setup = TaskSetup(task=task, workload=workload, interpreter_sizes=self._shrinks_tasks)
        setup.task.id, setup.task.source = "", as_python_reads_it(task.source)
        key = content_key("task", setup.SerializeToString(deterministic=True), self._gpu.name)

        async def record_and_keep() -> bytes:
            plan = (await self._record_task(task, setup)).SerializeToString()
            self._cache.put(key, plan)
            return plan

        plan = self._cache.get("task", key) or await self._recording.result((key, task.id), record_and_keep)
        return RecordedTask(task, setup, key, Plan.FromString(plan), key)

    async def redrawn(
        self, task: RecordedTask, pin_seed: int | None, variation: Variation | None = None
    ) -> RecordedTask:
        """With other values for Python to see. They serve one verdict, so the plan is not kept."""
        setup = TaskSetup(pin_seed=pin_seed, variation=variation)
        setup.task.CopyFrom(task.setup.task)
        setup.workload, setup.interpreter_sizes = task.setup.workload, task.setup.interpreter_sizes
        key = content_key(task.workload_key, str(pin_seed), setup.variation.SerializeToString())
        return replace(task, setup=setup, key=key, plan=await self._record_task(task.task, setup))

    async def candidate(
        self, source: str, task: Plan, answers: Answers, timings: Timings
    ) -> tuple[Plan, Questions]:
        """With questions about kernels or inputs, the plan is empty: it would rest on guesses."""
        job = RecordJob(source=source, gpu=self._gpu, signature=_signature(task), answers=answers)
        reply = await self._ask(job, "plan", self._limit_s, timings)
        if not (reply.questions.kernels or reply.questions.inputs):
            await asyncio.to_thread(validate_candidate, reply.plan, task)
            return reply.plan, reply.questions
        if len(answers.kernels) + len(reply.questions.kernels) > MAX_ASKED_KERNELS:
            message = f"It reads the n_regs or metadata of over {MAX_ASKED_KERNELS} kernels."
            raise Rejected(STAGE_FORMAT, f"{message} Let triton.autotune choose among them.")
        for kernel in reply.questions.kernels:
            validate_kernel(kernel)
        return Plan(), reply.questions

    async def interpret(self, source: str, answers: Answers, trials: JudgeJob) -> InterpretedRuns:
        signature = _signature(trials.task)
        job = RecordJob(source=source, gpu=self._gpu, signature=signature, answers=answers, interpret=trials)
        return (await self._ask(job, "runs", PATIENT_FACTOR * self._limit_s, Timings())).runs

    async def _record_task(self, task: KernelTask, setup: TaskSetup) -> Plan:
        job = RecordJob(gpu=self._gpu, setup=setup)
        try:
            plan = (await self._ask(job, "plan", PATIENT_FACTOR * self._limit_s, Timings())).plan
            await asyncio.to_thread(validate_task, plan)
            require(setup.workload < len(plan.workloads), "its workloads change each time that it is loaded")
        except Rejected as error:
            places = [f"workload {setup.workload + 1}"] * bool(setup.workload) + [
                f"line {error.line}"
            ] * bool(error.line)
            raise broken_task(task, error.message + f" ({', '.join(places)})" * bool(places)) from None
        plan.needed_bytes = await asyncio.to_thread(traits.needed_bytes, plan)
        plan.work.CopyFrom(await asyncio.to_thread(cost.least_work, plan))
        plan.is_variation = setup.HasField("variation")
        plan.setup = setup.SerializeToString(deterministic=True) if plan.reads_data else b""
        return plan

    async def _ask(self, job: RecordJob, expected: str, limit_s: float, timings: Timings) -> RecordReply:
        interpreting = job.HasField("interpret")
        queued = time.monotonic()
        async with self._turns:
            started = time.monotonic()
            timings.queue_wait_s += started - queued
            outcome = await self._server.run(
                job.SerializeToString(),
                cpu_s=limit_s,
                wall_s=limit_s,
                max_reply_bytes=MAX_RUNS_BYTES if interpreting else MAX_PLAN_BYTES,
            )
            timings.record_s += time.monotonic() - started
        subject = "In Triton's interpreter, the module" if interpreting else "The module's Python"
        if outcome.ending is not Ending.REPLIED:
            stage = STAGE_TIMEOUT if outcome.ending is Ending.TIMED_OUT else STAGE_RUNTIME
            raise Rejected(stage, f"{subject} did not finish: {outcome.detail}.")
        try:
            reply = RecordReply.FromString(outcome.reply)
        except DecodeError:
            reply = RecordReply()
        result = reply.WhichOneof("result")
        if result == expected or (
            expected == "plan"
            and job.HasField("signature")
            and (reply.questions.kernels or reply.questions.inputs)
        ):
            return reply
        if result == "unsupported" and interpreting:
            raise beyond_interpreter(reply.unsupported[:500])
        if result == "rejection":
            # The stage decides partial credit, so a recorder can't name one that it has not reached.
            reached = (STAGE_FORMAT, STAGE_COMPILE, STAGE_RUNTIME, *([STAGE_CORRECTNESS] * interpreting))
            stage = reply.rejection.stage if reply.rejection.stage in reached else STAGE_FORMAT
            message, line = reply.rejection.message[:2000], reply.rejection.line
            if message.endswith(_INVALID_IR):
                message = with_printed_cause(message, outcome.output)
                line = int(place[1]) if (place := _PRINTED_LINE.search(outcome.output)) else line
            raise Rejected(stage, message, line)
        raise Rejected(STAGE_FORMAT, "The module tampered with the recorder.")


def _signature(task: Plan) -> Plan:
    """All that a candidate's process learns of the task."""
    values = [*task.arguments, *task.init_arguments, *task.first_pins.arguments]
    needed = max((view.buffer for view in flow.tensors_in(values)), default=-1)
    places = readable.open_to_candidates(task)

    def seen(pins: Pins) -> Pins:
        return Pins(arguments=pins.arguments, inputs={place: pins.inputs[place] for place in places})

    return Plan(
        buffers=[Buffer(size_bytes=buffer.size_bytes) for buffer in task.buffers[: needed + 1]],
        arguments=task.arguments,
        init_arguments=task.init_arguments,
        precision=task.precision,
        backward=task.backward if task.HasField("backward") else None,
        readable_inputs=places,
        pins=seen(task.pins) if task.HasField("pins") else None,
        first_pins=seen(task.first_pins) if task.HasField("first_pins") else None,
    )
