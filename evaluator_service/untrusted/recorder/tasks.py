"""Records a task: its module as any other, and how it draws its arguments."""

import random
from collections.abc import Callable, Sequence
from typing import Any, override

import numpy as np
import torch

from evaluator_service.plan import gradients, readable
from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.untrusted.recorder import given_layers, pinning
from evaluator_service.untrusted.recorder.autograd import NeedsAutograd
from evaluator_service.untrusted.recorder.host_values import NeedsValues, Phase
from evaluator_service.untrusted.recorder.modules import Recording, Seeded
from evaluator_service.untrusted.recorder.pretend_cuda import CUDA
from evaluator_service.untrusted.recorder.questions import Inquiry
from evaluator_service.untrusted.recorder.tape import META, unrecorded
from evaluator_service.untrusted.task_module import TaskModule, defined, load_task
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import Call, Plan
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT
from kernel_env.v1.workers_pb2 import Answers, TaskSetup

_NO_GRADIENT = (
    "No gradient reaches an input or a weight from its outputs, so it has no backward pass to judge."
)


class NeedsOneDraw(BaseException):
    """An output's shape follows the values that Python reads, so one gradient can't serve two draws."""


def record_task(gpu: Gpu, setup: TaskSetup, with_autograd: bool = False, one_draw: bool = False) -> Plan:
    """A task shows what it needs only as it runs, and is then recorded again with that."""
    try:
        plan = TaskRecording(gpu, Inquiry(Answers())).record(setup, with_autograd, one_draw)
    except NeedsAutograd:
        return record_task(gpu, setup, with_autograd=True)
    except NeedsOneDraw:
        return record_task(gpu, setup, with_autograd, one_draw=True)
    except NeedsValues:
        setup.pin_seed = 0
        return record_task(gpu, setup, with_autograd)
    if setup.variation.shuffles_inputs:
        return TaskRecording(gpu, Inquiry(Answers())).record(setup, with_autograd, one_draw, unvaried=plan)
    return plan


class TaskRecording(Recording):
    def record(
        self,
        setup: TaskSetup,
        with_autograd: bool = False,
        one_draw: bool = False,
        unvaried: Plan | None = None,
    ) -> Plan:
        """To shuffle its inputs, a variation needs the plan without that."""
        plan, values = self._plan, self._tape.values
        plan.precision = setup.task.precision
        values.phase, values.seed = Phase.TASK_INIT, setup.pin_seed if setup.HasField("pin_seed") else None
        with self._recording(with_autograd or setup.task.backward):
            _seed_python(0)
            task = load_task(setup)
            plan.workloads.extend(task.workloads)
            model_class, init_arguments = defined(task.module, "Model"), task.init_arguments()
            plain = given_layers.packed(init_arguments)
            plan.init_arguments.extend(tensors.encode(argument, self._tape.view_of) for argument in plain)
            model = self._construct(model_class, init_arguments)
            values.phase = Phase.TASK_DRAW
            _seed_python(setup.pin_seed)
            self._draw_arguments(task, setup, unvaried)
            if one_draw:
                plan.ClearField("first_pins")
            if setup.task.backward:
                plan.backward.SetInParent()
                plan.backward.inputs.extend(gradients.drawn_floats(plan))
            values.phase = Phase.TASK_CALL
            self._call_twice(model)
        plan.reads_data, plan.reads_inputs = values.has_read_data, values.has_read_inputs
        if setup.task.backward and gradients.forward_count(plan) == len(plan.steady.outputs):
            raise Rejected(STAGE_FORMAT, _NO_GRADIENT)
        return plan

    def _draw_arguments(self, task: TaskModule, setup: TaskSetup, unvaried: Plan | None) -> None:
        plan, values = self._plan, self._tape.values

        def drawn() -> Plan:
            draw = self._draw(task.arguments)
            pinning.vary_floats(draw.arguments, setup.variation)
            return draw

        draw = drawn()
        self._add_arguments(draw)
        plan.readable_inputs.extend(places := readable.readable_inputs(draw))
        if values.seed is None:
            return
        other = drawn()
        with unrecorded():
            plan.pins.CopyFrom(pinning.pins_for(draw, places, values))
            if pinning.lie_alike(draw, other):
                plan.first_pins.CopyFrom(pinning.pins_for(other, places, values))
            if unvaried is not None:
                pinning.shuffle(plan.pins, unvaried, setup.variation.seed)

    def _draw(self, make: Callable[[], Sequence[Any]]) -> Plan:
        """A plan with only these arguments, and the steps that make them."""
        with self._tape.section() as steps:
            arguments = [tensors.encode(argument, self._tape.view_of) for argument in make()]
        views = list(flow.tensors_in(arguments))
        # A draw may use tensors that the module made at import.
        needed, _ = flow.needed_for((view.buffer for view in views), [*self._plan.init, *steps], None)
        return Plan(arguments=arguments, draw=Call(steps=needed, outputs=views), buffers=self._tape.buffers())

    def _add_arguments(self, draw: Plan) -> None:
        self._plan.MergeFrom(Plan(arguments=draw.arguments, draw=draw.draw))

    @override
    def _storage_for(self, buffer: int) -> torch.UntypedStorage:
        storage = torch.UntypedStorage(self._tape.size_bytes(buffer), device=META)
        self._tape.values.drawn_in[self._tape.adopt(storage)] = buffer
        return storage

    @override
    def _seeded(self, outputs: list[torch.Tensor], call: Call) -> Seeded:
        """The first call shows which outputs need a gradient, and those become further arguments."""
        plan = self._plan
        if call is plan.first:
            plan.backward.seeded_outputs.extend(
                place for place, each in enumerate(outputs) if each.requires_grad
            )
            like = [output for output in outputs if output.requires_grad]
            self._add_arguments(
                self._draw(lambda: [torch.randn(t.shape, dtype=t.dtype, device=CUDA) for t in like])
            )
        seeded = super()._seeded(outputs, call)
        if plan.HasField("first_pins") and any(output.shape != seed.shape for output, seed in seeded):
            raise NeedsOneDraw
        return seeded

    @override
    def _gradients(
        self, seeded: Seeded, inputs: list[torch.Tensor], parameters: list[torch.nn.Parameter]
    ) -> Sequence[torch.Tensor | None]:
        found = list(super()._gradients(seeded, inputs, parameters))
        if self._tape.values.has_read_data:
            # This run is a sample. An expert that got no token here has a gradient on other data.
            used = set().union(*map(flow.touched, self._tape.steps))
            for place, parameter in enumerate(parameters, len(inputs)):
                if self._tape.view_of(parameter).buffer not in used:
                    found[place] = torch.zeros_like(parameter)
        return found


def _seed_python(seed: int) -> None:
    """A task may draw sizes and lengths with these."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
