"""A runner process: it takes one GPU, or the CPU, and then jobs until one of them breaks it."""

import gc
import os
import warnings
from typing import NoReturn

import torch
from triton.runtime.cache import triton_key

from evaluator_service.rejection import InfrastructureFault, Rejected
from evaluator_service.replay.device import ModelBuilder
from evaluator_service.replay.faults import Disturbed, TaskFailed, first_line
from evaluator_service.replay.watchdog import Watchdog
from evaluator_service.runner.bench import Bench
from evaluator_service.runner.gpu.bench import GpuBench
from evaluator_service.runner.interpreter_bench import InterpreterBench
from evaluator_service.runner.survey import survey
from evaluator_service.sandbox.channel import Channel
from kernel_env.v1.verdict_pb2 import STAGE_RUNTIME
from kernel_env.v1.workers_pb2 import Judgement, RunnerJob, RunnerReply, TaskFault

_FAILURES = (TaskFailed, Disturbed, InfrastructureFault, torch.OutOfMemoryError)


def warm_up() -> None:
    warnings.simplefilter("ignore")
    # It hashes the whole compiler, which every runner would otherwise do before its first launch.
    triton_key()


def serve(channel: Channel, build_model: ModelBuilder | None = None) -> None:
    # Shared by all runners, so that a spare need not compile the judge's kernels again.
    os.environ["TRITON_CACHE_DIR"] = os.environ["KERNEL_ENV_RUNNER_CACHE"]
    job = RunnerJob.FromString(channel.receive())
    if job.survey:
        channel.send(RunnerReply(survey=survey()).SerializeToString())
        return

    def give_up(failure: Exception) -> NoReturn:
        reply = _reply_for(failure)
        reply.spent = True
        channel.send(reply.SerializeToString())
        os._exit(0)

    with torch.inference_mode():
        watchdog = Watchdog(give_up)
        bench: Bench = GpuBench(job.start, watchdog) if job.start >= 0 else InterpreterBench(watchdog)
        bench.device.build_model = build_model
        reply = (
            RunnerReply() if bench.is_sound() else _reply_for(InfrastructureFault("it failed its self-test"))
        )
        gc.freeze()
        while True:
            channel.send(reply.SerializeToString())
            if reply.spent:
                return
            reply = _work(RunnerJob.FromString(channel.receive()), bench)


def _work(job: RunnerJob, bench: Bench) -> RunnerReply:
    bench.prepare(job)
    try:
        match job.WhichOneof("job"):
            case "baseline":
                reply = RunnerReply(baseline_ms=bench.baseline_ms(job.baseline))
            case "audit":
                reply = RunnerReply(audit=bench.audit(job.audit))
            case "judge":
                reply = RunnerReply(judgement=bench.judge(job.judge))
            case _:
                torch.cuda.empty_cache()
                return RunnerReply()
    except _FAILURES as failure:
        is_crowded_out = isinstance(failure, torch.OutOfMemoryError) and bench.device.is_crowded()
        reply = _reply_for(Disturbed("other processes hold the GPU's memory") if is_crowded_out else failure)
    # A job's tensors may hang in reference cycles, and the next one needs their memory.
    gc.collect()
    if not bench.is_sound():
        if reply.judgement.HasField("measurement"):
            reply = _reply_for(
                Rejected(STAGE_RUNTIME, "A kernel wrote outside its tensors and damaged the runner.")
            )
        reply.spent = True
    return reply


def _reply_for(failure: Exception) -> RunnerReply:
    match failure:
        case Rejected():
            return RunnerReply(judgement=Judgement(rejection=failure.to_proto()))
        case TaskFailed():
            return RunnerReply(task_fault=TaskFault(message=str(failure), trial=failure.trial))
        case Disturbed():
            return RunnerReply(disturbed=str(failure))
        case torch.OutOfMemoryError():
            return RunnerReply(task_fault=TaskFault(message="it does not fit in the GPU's memory"))
    return RunnerReply(runner_fault=first_line(failure), spent=True)
