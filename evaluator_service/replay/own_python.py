"""Runs a task's own Python in place of its plan, for a task whose steps depend on its float data.

The plan is then one sample run. It says what the weights, inputs and outputs are.
"""

from typing import override

import torch

from evaluator_service.plan import gradients
from evaluator_service.plan import steps as flow
from evaluator_service.replay import autograd, tensors
from evaluator_service.replay.faults import first_line
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Routine, Tick
from kernel_env.v1.plan_pb2 import Plan


class OwnPython(Routine):
    """The steady call. The model gets the replay's weights and inputs."""

    def __init__(self, task: Plan, model: torch.nn.Module, memory: Memory) -> None:
        super().__init__((), memory)
        self.steps = task.steady.steps
        self._task = task
        self._model = model

    @override
    def run(self, tick: Tick = lambda done: None, skip_last: bool = False) -> None:
        task, memory = self._task, self._memory
        with torch.inference_mode(False), torch.set_grad_enabled(task.HasField("backward")):
            results = self._results(tick)
        made = flow.created_by(task.steady.steps)
        taken = {memory.storages[view.buffer].data_ptr() for view in task.steady.inputs}
        for view, result in zip(task.steady.outputs, results, strict=True):
            if result.shape != tuple(view.shape):
                raise RuntimeError("an output's shape depends on the data, so no candidate could know it")
            if view.buffer in made:
                memory.bind(view, result.detach(), taken)
                taken.add(result.untyped_storage().data_ptr())

    def _results(self, tick: Tick) -> list[torch.Tensor]:
        task, memory, backward = self._task, self._memory, self._task.backward
        inputs = [memory.tensor(view) for view in task.steady.inputs]
        named = {kept.name: memory.tensor(kept.view) for kept in task.first.kept}
        leaves = [autograd.track(inputs[place]) for place in backward.inputs]
        leaves += [named[task.weights[index].name].requires_grad_() for index in backward.weights]
        given, seeds = iter(inputs), inputs[len(gradients.forward_inputs(task)) :]
        arguments = task.arguments[: len(task.arguments) - len(seeds)]
        values = tuple(tensors.decode(value, lambda _: next(given), memory.device) for value in arguments)
        tick(0)
        try:
            with torch.device(memory.device), torch.autograd.set_multithreading_enabled(False):
                returned = torch.func.functional_call(self._model, named, values)
                results = tensors.outputs_in(returned, memory.device)
                if leaves:
                    seeded = [results[place] for place in backward.seeded_outputs]
                    results += torch.autograd.grad(seeded, leaves, seeds, materialize_grads=True)
        except RuntimeError:
            raise
        except Exception as error:
            raise RuntimeError(f"{type(error).__name__}: {first_line(error)}") from error
        tick(len(self.steps))
        return results
