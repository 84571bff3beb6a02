"""Work that switches Triton to its interpreter, or may crash torch. Each call has a new process."""

import faulthandler
import pickle
import resource
import types
import warnings

import torch

from benchmarks.mutation import judge_mutants
from evaluator_service.judge import compare
from evaluator_service.judge.candidate import Candidate
from evaluator_service.judge.reference import Reference
from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draws
from evaluator_service.replay.faults import TaskFailed
from kernel_env.v1.workers_pb2 import JudgeJob


def warm_up():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)


def serve(channel):
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    name, arguments = pickle.loads(channel.receive())
    with torch.inference_mode():
        channel.send(pickle.dumps(globals()[name](*arguments)))


def _forbid_growth():
    """torch makes a storage larger where a view reaches past it, which would hide that."""
    tensor_on = tensors.tensor_on

    def inside(storage, view, dtype=None):
        size = storage.nbytes()
        tensor = tensor_on(storage, view, dtype)
        assert storage.nbytes() == size, f"{view} is outside its {size} bytes"
        return tensor

    tensors.tensor_on = inside


def _filling(launch, memory):
    """In place of a kernel: writes all that its arguments cover."""
    views = [view for view in map(flow.memory_of, launch.arguments[1:]) if view is not None]
    return lambda: [memory.tensor(view).fill_(1) for view in views]


def replay(jobs):
    """How each job's replay ended. Anything but the runner's own failures ends the process."""
    _forbid_growth()
    launcher = types.SimpleNamespace(prepare=_filling, choose=lambda choice, memory: len(choice.options) - 1)
    device, endings = Device(), []
    for job in map(JudgeJob.FromString, jobs):
        print("replaying job", len(endings))
        draws = Draws(job.seed)
        try:
            reference = Reference(job.task, device, [effect.reference for effect in job.effects])
            if job.HasField("candidate"):
                candidate = Candidate(job, reference, device, launcher)
                candidate.rehearse(draws.of_trial(), checked=False)
                candidate.run(draws.of_trial(), checked=False)
                assert not candidate.module.scratch.overrun()
            else:
                for index, spec in enumerate(job.trials):
                    reference.timed(draws.of_trial(index, spec))
        except (Rejected, TaskFailed) as failure:
            endings.append(type(failure).__name__)
        else:
            endings.append("ran")
    return endings


def mutate(plans):
    return [row for name, plan in plans.items() for row in judge_mutants(name, plan, per_task=4, seed=0)]


def judge(cases):
    """For each (shape, dtype, index, change): None if the judge admits the output, or else its words."""
    answers, tolerance = [], compare.Tolerance.of(5e-4)
    for shape, dtype, index, change in cases:
        want = (10 + torch.rand(shape, generator=torch.Generator().manual_seed(0))).to(getattr(torch, dtype))
        got = want.clone()
        got[index] += change
        allowed = tolerance if compare.is_inexact(want) else compare.Tolerance.of(0.0)
        gap = compare.difference(got, want, allowed.slack)
        answers.append(None if allowed.admits(gap) else compare.locate(got, want, allowed, gap.scale))
    return answers
