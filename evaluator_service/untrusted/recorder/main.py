"""A recorder process: one job, then it ends."""

import contextlib
import os
import warnings
from importlib import import_module, resources

from evaluator_service.sandbox.channel import Channel
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.untrusted.recorder.autograd import NeedsAutograd, keep_operators_whole
from evaluator_service.untrusted.recorder.errors import rejection_for
from evaluator_service.untrusted.recorder.host_values import NeedsValues
from evaluator_service.untrusted.recorder.interpret import InterpreterError, interpret
from evaluator_service.untrusted.recorder.modules import NeedsOneDraw, Recording
from evaluator_service.untrusted.recorder.questions import Inquiry
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.workers_pb2 import Answers, RecordJob, RecordReply, TaskSetup

# Runners must not wait for a core while they time.
NICENESS = 10


def warm_up() -> None:
    """Pays for torch's and Triton's lazy imports once, ahead of every fork."""
    warnings.simplefilter("ignore")
    source = resources.files(__package__).joinpath("warm_up.py.txt").read_text()
    Recording(DEFAULT_TARGET, Inquiry(Answers())).task(TaskSetup(task=KernelTask(source=source)))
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
            return RecordReply(plan=_task_plan(job.gpu, job.setup))
        recording = Recording(job.gpu, inquiry)
        recording.hooks.keeps_python_launches = job.HasField("interpret")
        plan = recording.candidate(job.source, job.signature)
        if job.HasField("interpret"):
            return RecordReply(runs=interpret(job.interpret, recording.hooks.python_launches))
        return RecordReply(plan=plan, questions=inquiry.questions)
    except InterpreterError as error:
        return RecordReply(unsupported=str(error)[:500])
    except BaseException as error:  # noqa: BLE001  (foreign code can raise anything, SystemExit too)
        source = job.source or job.setup.task.source
        rejection = rejection_for(error, source, is_task=not job.HasField("signature"))
        return RecordReply(rejection=rejection, questions=inquiry.questions)


def _task_plan(gpu: Gpu, setup: TaskSetup, with_autograd: bool = False, one_draw: bool = False) -> Plan:
    """A task shows what it needs only as it runs, and is then recorded again with that."""
    try:
        plan = Recording(gpu, Inquiry(Answers())).task(setup, with_autograd, one_draw)
    except NeedsAutograd:
        return _task_plan(gpu, setup, with_autograd=True)
    except NeedsOneDraw:
        return _task_plan(gpu, setup, with_autograd, one_draw=True)
    except NeedsValues:
        setup.pin_seed = 0
        return _task_plan(gpu, setup, with_autograd)
    if setup.variation.shuffles_inputs:
        return Recording(gpu, Inquiry(Answers())).task(setup, with_autograd, one_draw, unvaried=plan)
    return plan
