"""A runner for one made-up GPU. While $HOLD_SPARES exists, one that is starting goes on starting."""

import os
import time
from pathlib import Path

from evaluator_service.runner.pausing import paused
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
        with paused(job.starting_spares):
            if job.HasField("judge"):
                os._exit(1)
            reply = RunnerReply(reference_ms=[p for p in job.starting_spares if activity_of(p).stopped])
