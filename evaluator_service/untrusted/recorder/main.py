"""A recorder process: one job, then it ends."""

import contextlib
import os
import warnings
from importlib import import_module, resources

from evaluator_service.sandbox.channel import Channel
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.untrusted.recorder.errors import rejection_for
from evaluator_service.untrusted.recorder.interpret import InterpreterError, interpret
from evaluator_service.untrusted.recorder.modules import Recording
from evaluator_service.untrusted.recorder.questions import Inquiry
from kernel_env.v1.workers_pb2 import Answers, RecordJob, RecordReply

# Runners must not wait for a core while they time.
NICENESS = 10


def warm_up() -> None:
    """Pays for torch's and Triton's lazy imports once, ahead of every fork."""
    warnings.simplefilter("ignore")
    source = resources.files(__package__).joinpath("warm_up.py.txt").read_text()
    Recording(DEFAULT_TARGET, Inquiry(Answers())).task(source, interpreter_sizes=False)
    with contextlib.suppress(ImportError):
        import_module("einops")


def serve(channel: Channel) -> None:
    job = RecordJob.FromString(channel.receive())
    os.nice(NICENESS)
    channel.send(record(job).SerializeToString())


def record(job: RecordJob) -> RecordReply:
    inquiry = Inquiry(job.answers)
    try:
        recording = Recording(job.gpu, inquiry)
        if not job.HasField("signature"):
            return RecordReply(plan=recording.task(job.source, job.interpreter_sizes))
        recording.hooks.keeps_python_launches = job.HasField("interpret")
        plan = recording.candidate(job.source, job.signature)
        if job.HasField("interpret"):
            return RecordReply(runs=interpret(job.interpret, recording.hooks.python_launches))
        return RecordReply(plan=plan, questions=inquiry.questions)
    except InterpreterError as error:
        return RecordReply(unsupported=str(error)[:500])
    except BaseException as error:  # noqa: BLE001  (foreign code can raise anything, SystemExit too)
        return RecordReply(rejection=rejection_for(error, job.source), questions=inquiry.questions)
