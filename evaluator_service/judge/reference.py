"""A task's own module, replayed: its weights and inputs, its results and its time."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from evaluator_service.plan import traits
from evaluator_service.plan.effects import statistics_of
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draw, WeightDraw
from evaluator_service.replay.faults import DEVICE_ERRORS, TaskFailed, first_line
from evaluator_service.replay.inputs import InputMaker
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.module import Inputs, Module, Run
from evaluator_service.replay.own_python import OwnPython
from evaluator_service.replay.routine import Routine
from evaluator_service.replay.weights import WeightMaker
from kernel_env.v1.plan_pb2 import Plan, View

REFERENCE_LIMIT_S = 60.0
# A variant holds wider copies of the task's tensors, beside the results that it is compared with.
VARIANT_ROOM = 5


class Reference:
    """Builds its module whenever a draw has other weights than the last, or it was released."""

    def __init__(self, task: Plan, device: Device, effects: Sequence[View] = ()) -> None:
        self.task = task
        unwatched = statistics_of(task) - {view.buffer for view in effects}
        self.module = Module(
            task, device.torch, effects=effects, unwatched=unwatched, fills=traits.large_fills(task)
        )
        self.uses_tf32 = device.has_tf32 and traits.has_matmul(task)
        self._device = device
        self._input_maker = InputMaker(task, device)
        self._weight_maker = WeightMaker(task)
        self.has_weights = self._weight_maker.has_weights
        self.has_shuffled_inputs = self._input_maker.shuffler.has_inputs
        self._built_for: WeightDraw | None = None
        if task.reads_data:
            self.module.steady = self._own_python(self.module.memory)

    def inputs(self, draw: Draw) -> Inputs:
        with self._blamed(draw):
            return self._input_maker.make(draw)

    def first_inputs(self, draw: Draw) -> Inputs:
        """For the first call, which both modules make on the task's own kind of input."""
        with self._blamed(draw):
            first = Draw(draw.weights, draw.weights.seed + 1, trial=draw.trial)
            return self._input_maker.make(first, for_first_call=True)

    def weights(self, draw: Draw) -> list[torch.Tensor]:
        """Runs `__init__` afresh from the seed."""
        memory, self._built_for = self.module.memory, None
        with self._blamed(draw):
            self._device.allow_tf32(False)
            self._device.seed(draw.weights.seed)
            self.module.construct(lambda done: self._weight_maker.vary(memory, draw.weights, done))
            return [memory.tensor(weight.view) for weight in self.task.weights]

    def release(self) -> None:
        """Leaves nothing of it on the device for a candidate to read or change."""
        self.module.release()
        self._built_for = None

    def timed(self, draw: Draw, inputs: Inputs | None = None) -> Run:
        """As the baseline runs, with TF32 on."""
        self._build(draw)
        start, module = time.perf_counter(), self.module
        with self._armed(draw, inputs, tf32=True):
            before = module.before_effects()
            device_ms = self._device.time(self, len(module.steady.steps), module.steady.run)
            return Run(module.results(), None, device_ms, time.perf_counter() - start, before)

    def results(self, draw: Draw, tf32: bool = True, inputs: Inputs | None = None) -> list[torch.Tensor]:
        with self._armed(draw, inputs, tf32):
            self.module.steady.run()
            return self.module.results()

    def variant(
        self,
        draw: Draw,
        make_memory: Callable[[Plan, Memory], Memory],
        tf32: bool = False,
        instead: Sequence[View] = (),
    ) -> list[torch.Tensor]:
        """The results of another way to compute it. Empty if it does not fit, or an operator can't run so.

        With `instead`, it gives those tensors of the call in place of its results.
        """
        if VARIANT_ROOM * traits.peak_bytes(self.task, self.task.steady) > self._device.free_bytes():
            return []
        if instead and self.task.reads_data:
            return []
        views = instead or self.module.result_views
        with self._armed(draw, None, tf32), contextlib.suppress(RuntimeError):
            memory = make_memory(self.task, self.module.memory)
            self.module.forget_call()
            if self.task.reads_data:
                self._own_python(memory).run()
            else:
                Routine(self.task.steady.steps, memory, {view.buffer for view in views}).run()
            return list(map(memory.tensor, instead)) or self.module.results(memory)
        return []

    def _own_python(self, memory: Memory) -> Routine:
        if self._device.build_model is None:
            raise InfrastructureFault("a task's own Python may run only in the sandbox")
        try:
            return OwnPython(self.task, self._device.build_model(self.task.setup, memory.device), memory)
        except Exception as error:
            raise TaskFailed(f"{type(error).__name__}: {first_line(error)}") from error

    def _build(self, draw: Draw) -> None:
        if self._built_for != draw.weights:
            self.weights(draw)
            with self._blamed(draw):
                self._device.allow_tf32(True)
                self.module.settle(lambda: self.first_inputs(draw))
            self._built_for = draw.weights

    @contextlib.contextmanager
    def _armed(self, draw: Draw, inputs: Inputs | None, tf32: bool) -> Iterator[None]:
        self._build(draw)
        with self._blamed(draw):
            self._device.allow_tf32(tf32)
            self.module.restore()
            if draw.repeated and self.module.has_state:
                self.module.call_once(self.inputs(draw.twin()))
            self.module.arm(inputs or self.inputs(draw))
            self._device.seed(draw.seed + 1)
            yield
            self.module.forget_call()

    @contextlib.contextmanager
    def _blamed(self, draw: Draw) -> Iterator[None]:
        """Running out of memory is left to the caller, who knows what else holds some."""
        too_slow = f"the reference ran for over {REFERENCE_LIMIT_S:.0f} s"
        try:
            with self._device.deadline(REFERENCE_LIMIT_S, lambda: TaskFailed(too_slow, draw.trial)):
                yield
        except torch.OutOfMemoryError:
            raise
        except DEVICE_ERRORS as error:
            raise TaskFailed(first_line(error), draw.trial) from error
