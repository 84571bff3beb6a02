"""A runner process: it takes one GPU, then jobs until one of them breaks it."""

import gc
import os
import warnings
from typing import NoReturn

import torch
import triton
from triton.runtime.cache import triton_key

from evaluator_service.rejection import InfrastructureFault, Rejected
from evaluator_service.replay.device import Device, survey
from evaluator_service.replay.faults import Disturbed, TaskFailed, first_line
from evaluator_service.runner import candidate_job as evaluation
from evaluator_service.runner import task_jobs as task_runs
from evaluator_service.runner.gpu import health
from evaluator_service.runner.gpu.watchdog import Watchdog
from evaluator_service.sandbox.channel import Channel
from kernel_env.v1.evaluator_pb2 import GetCapabilitiesResponse
from kernel_env.v1.verdict_pb2 import INPUT_KIND_TASK, STAGE_RUNTIME, Verdict
from kernel_env.v1.workers_pb2 import RunnerJob, RunnerReply, TaskFault

_FAILURES = (Rejected, TaskFailed, Disturbed, InfrastructureFault, torch.OutOfMemoryError)


def warm_up() -> None:
    warnings.simplefilter("ignore")
    # It hashes the whole compiler, which every runner would otherwise do before its first launch.
    triton_key()


def serve(channel: Channel) -> None:
    # Shared by all runners, so that a spare need not compile the judge's kernels again.
    os.environ["TRITON_CACHE_DIR"] = os.environ["KERNEL_ENV_RUNNER_CACHE"]
    job = RunnerJob.FromString(channel.receive())
    if job.survey:
        found = GetCapabilitiesResponse(
            gpus=survey(), torch_version=torch.__version__, triton_version=triton.__version__
        )
        channel.send(RunnerReply(survey=found).SerializeToString())
        return

    def give_up(failure: Exception) -> NoReturn:
        reply = _describe(failure, RunnerReply(spent=True), crowded=False)
        channel.send(reply.SerializeToString())
        os._exit(0)

    with torch.inference_mode():
        device = Device(job.start if job.start >= 0 else None, Watchdog(give_up))
        health.warm_up(device)
        reply = RunnerReply()
        if not health.is_sound(device):
            reply = RunnerReply(runner_fault="it failed its self-test", spent=True)
        gc.freeze()
        while True:
            channel.send(reply.SerializeToString())
            if reply.spent:
                return
            reply = _work(RunnerJob.FromString(channel.receive()), device)


def _work(job: RunnerJob, device: Device) -> RunnerReply:
    reply = RunnerReply()
    device.starting_spares, device.spares_can_wait = job.starting_spares, job.spares_can_wait
    device.keep_room_for_the_driver()
    try:
        match job.WhichOneof("job"):
            case "baseline":
                reply.baseline_ms = task_runs.baseline_ms(job.baseline, device)
            case "audit":
                reply.audit.CopyFrom(task_runs.audit(job.audit, device))
            case "judge":
                evaluation.evaluate(job.judge, device, reply)
            case "release":
                torch.cuda.empty_cache()
                return reply
    except _FAILURES as failure:
        _describe(failure, reply, isinstance(failure, torch.OutOfMemoryError) and device.is_crowded())
    # A job's tensors may hang in reference cycles, and the next one needs their memory.
    gc.collect()
    if device.is_gpu and not health.is_sound(device):
        reply.spent = True
        if reply.verdict.candidate_ms:
            damage = "A kernel wrote outside its tensors and damaged the runner."
            reply.verdict.CopyFrom(Verdict(stage=STAGE_RUNTIME, feedback=damage))
    return reply


def _describe(failure: Exception, reply: RunnerReply, crowded: bool) -> RunnerReply:
    if isinstance(failure, Rejected):
        reply.verdict.CopyFrom(
            Verdict(stage=failure.stage, feedback=failure.message, trials=reply.verdict.trials)
        )
        reply.line = failure.line
    elif isinstance(failure, TaskFailed):
        reply.task_fault.CopyFrom(TaskFault(message=str(failure), kind=failure.kind))
    elif isinstance(failure, Disturbed) or crowded:
        reply.disturbed = "other processes hold the GPU's memory" if crowded else str(failure)
    elif isinstance(failure, torch.OutOfMemoryError):
        reply.task_fault.CopyFrom(
            TaskFault(message="it does not fit in the GPU's memory", kind=INPUT_KIND_TASK)
        )
    else:
        reply.runner_fault = first_line(failure)
        reply.spent = True
    return reply
