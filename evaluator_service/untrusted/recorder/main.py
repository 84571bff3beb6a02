"""A recorder process: one job, then it ends."""

import contextlib
import os
import warnings
from importlib import import_module, resources

from evaluator_service.sandbox.channel import Channel
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.untrusted.recorder.autograd import keep_operators_whole
from evaluator_service.untrusted.recorder.errors import rejection_for
from evaluator_service.untrusted.recorder.interpret import InterpreterError, interpret
from evaluator_service.untrusted.recorder.modules import CandidateRecording
from evaluator_service.untrusted.recorder.questions import Inquiry
from evaluator_service.untrusted.recorder.tasks import record_task
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.workers_pb2 import RecordJob, RecordReply, TaskSetup

# Runners must not wait for a core while they time.
NICENESS = 10


def warm_up() -> None:
    """Pays for torch's and Triton's lazy imports once, ahead of every fork."""
    warnings.simplefilter("ignore")
    source = resources.files(__package__).joinpath("warm_up.py.txt").read_text()
    record_task(DEFAULT_TARGET, TaskSetup(task=KernelTask(source=source)))
    keep_operators_whole()
    with contextlib.suppress(ImportError):
        import_module("einops")


def serve(channel: Channel) -> None:
    job = RecordJob.FromString(channel.receive())
    os.nice(NICENESS)
    channel.send(record(job).SerializeToString())


def record(job: RecordJob) -> RecordReply:
    inquiry = Inquiry(job.answers)
    try:
        if not job.HasField("signature"):
            return RecordReply(plan=record_task(job.gpu, job.setup))
        recording = CandidateRecording(job.gpu, inquiry)
        recording.hooks.keeps_python_launches = job.HasField("interpret")
        plan = recording.record(job.source, job.signature)
        if job.HasField("interpret"):
            return RecordReply(runs=interpret(job.interpret, recording.hooks.python_launches))
        return RecordReply(plan=plan, questions=inquiry.questions)
    except InterpreterError as error:
        return RecordReply(unsupported=str(error)[:500])
    except BaseException as error:  # noqa: BLE001  (foreign code can raise anything, SystemExit too)
        source = job.source or job.setup.task.source
        rejection = rejection_for(error, source, is_task=not job.HasField("signature"))
        return RecordReply(rejection=rejection, questions=inquiry.questions)
