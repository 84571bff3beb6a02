"""A runner for one made-up GPU. While $HOLD_SPARES exists, one that is starting goes on starting."""

import contextlib
import os
import time
from pathlib import Path

from evaluator_service.runner.timing.pausing import StartingSpares
from evaluator_service.sandbox.processes import activity_of
from kernel_env.v1.workers_pb2 import RunnerJob, RunnerReply


def warm_up():
    pass


def serve(channel):
    channel.receive()
    while Path(os.environ["HOLD_SPARES"]).exists():
        time.sleep(0.005)
    reply = RunnerReply()
    while True:
        channel.send(reply.SerializeToString())
        job = RunnerJob.FromString(channel.receive())
        spares = StartingSpares(job.starting_spares, job.spares_can_wait)
        # An audit reports from between two runs of a series, and any other job from inside a run.
        with spares.paused_for_a_series(), contextlib.ExitStack() as run:
            run.enter_context(spares.paused())
            if job.HasField("audit"):
                run.close()
            if job.HasField("judge"):
                os._exit(1)
            reply.judgement.measurement.reference_ms[:] = [
                p for p in job.starting_spares if activity_of(p).stopped
            ]
