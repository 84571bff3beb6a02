"""Runs a candidate's plan on the CPU, with its kernels in Triton's interpreter."""

import contextlib
import types
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.runtime.errors import InterpreterError
from triton.tools.tensor_descriptor import TensorDescriptor

from evaluator_service.judge import kernelbench
from evaluator_service.judge.candidate import Candidate
from evaluator_service.judge.idleness import IdlenessCheck
from evaluator_service.judge.judge import Judge
from evaluator_service.judge.reference import Reference
from evaluator_service.rejection import Rejected
from evaluator_service.replay import interpreter, tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.faults import TaskFailed
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Routine, tuning_hooks
from evaluator_service.untrusted.recorder.launch_arguments import Address, Element, Reinterpreted
from evaluator_service.untrusted.recorder.triton_hooks import PythonLaunch, launch_key
from evaluator_service.untrusted.task_module import build_model
from kernel_env.v1.plan_pb2 import Choice, Launch, View
from kernel_env.v1.verdict_pb2 import STAGE_RUNTIME
from kernel_env.v1.workers_pb2 import InterpretedRuns, JudgeJob

__all__ = ["InterpreterError", "interpret"]


class _InterpreterLauncher:
    def __init__(self, launches: dict[bytes, PythonLaunch]) -> None:
        self._launches = launches
        self._tuned: set[int] = set()

    def prepare(self, launch: Launch, memory: Memory) -> Callable[[], None]:
        if (python := self._launches.get(launch_key(launch))) is None:
            raise Rejected(STAGE_RUNTIME, "The module does something else each time that it is loaded.")

        def real(value: Any) -> Any:
            if isinstance(value, View):
                return memory.tensor(value)
            if isinstance(value, Address):
                return memory.address(value.view)
            if isinstance(value, Element):
                return memory.number(value.view)
            if isinstance(value, Reinterpreted):
                return triton.reinterpret(real(value.view), value.dtype)
            if isinstance(value, types.SimpleNamespace):
                return TensorDescriptor(**{**vars(value), "base": real(value.base)})
            return tuple(map(real, value)) if type(value) is tuple else value

        def run() -> None:
            arguments = {name: real(value) for name, value in python.arguments.items()}
            interpreter.launch(python.function, tuple(launch.grid), **arguments)

        return run

    def choose(self, choice: Choice, memory: Memory) -> int:
        """The first option, after one tuning run, which is enough to show what tuning does to a result."""
        if len(choice.options) > 1 and choice.group not in self._tuned:
            self._tuned.add(choice.group)
            with tuning_hooks(choice, memory):
                Routine(choice.options[0].steps, memory, launcher=self).run()
            with tuning_hooks(choice, memory):
                pass
        return 0


def interpret(job: JudgeJob, launches: dict[bytes, PythonLaunch]) -> InterpretedRuns:
    """Runs the plan that the policy passed. `launches` come from recording the same source again."""
    runs = InterpretedRuns()
    with torch.inference_mode():
        device = Device()
        device.build_model = build_model
        if job.kernelbench:
            return _on_kernelbench_terms(job, device, _InterpreterLauncher(launches))
        reference = Reference(job.task, device, [effect.reference for effect in job.effects])
        candidate = Candidate(job, reference, device, _InterpreterLauncher(launches))
        # This judge only chooses the draws. The runner's, which is trusted, chooses the same and decides.
        judge = Judge(job, reference)
        idleness = IdlenessCheck(candidate, judge, job.launches_may_be_idle)
        with contextlib.suppress(TaskFailed):
            for draw in judge.draws():
                run = candidate.run(draw, checked=True)
                runs.outputs[draw.seed].tensors.extend(map(tensors.to_bytes, run.results))
                try:
                    judge.check(draw, run)
                except Rejected:
                    return runs
                idleness.after(draw, run)
            idleness.conclude()
    return runs


def _on_kernelbench_terms(job: JudgeJob, device: Device, launcher: _InterpreterLauncher) -> InterpretedRuns:
    runs = InterpretedRuns()
    candidate = kernelbench.PlainCandidate(
        job, kernelbench.PlainReference(job.task, device), device, launcher
    )
    for draw in kernelbench.draws_of(job):
        runs.outputs[draw.seed].tensors.extend(map(tensors.to_bytes, candidate.outputs(draw)))
    return runs
