"""A runner for three made-up GPUs. A GPU fails its self-test while $BROKEN_GPUS has a file named after it."""

import os
from pathlib import Path

from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.workers_pb2 import RunnerJob, RunnerReply, Survey


def warm_up():
    pass


def serve(channel):
    folder = Path(os.environ["BROKEN_GPUS"])
    job = RunnerJob.FromString(channel.receive())
    if job.survey:
        # An id names a lock that the whole machine shares.
        gpus = [Gpu(id=f"test-{os.getpid()}-{index}", name="made up") for index in range(3)]
        channel.send(RunnerReply(survey=Survey(gpus=gpus)).SerializeToString())
        return
    broken = folder / str(job.start)
    while not broken.exists():
        channel.send(RunnerReply(baseline_ms=os.getpid()).SerializeToString())
        channel.receive()
    channel.send(RunnerReply(runner_fault="it failed its self-test", spent=True).SerializeToString())
