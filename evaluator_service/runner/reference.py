"""A task's own module, replayed: the expected output, the baseline time, and how exact it is itself."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

import torch

from evaluator_service.plan import traits
from evaluator_service.plan.weights import slots_of
from evaluator_service.runner.compare import Tolerance, difference, is_inexact
from evaluator_service.runner.device import Device
from evaluator_service.runner.faults import DEVICE_ERRORS, TaskFailed, first_line
from evaluator_service.runner.inputs import InputMaker
from evaluator_service.runner.memory import WideMemory
from evaluator_service.runner.module import Inputs, Module
from evaluator_service.runner.replay import Routine
from evaluator_service.runner.trials import Draw, Kind
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.verdict_pb2 import INPUT_KIND_TASK

REFERENCE_LIMIT_S = 60.0
EXACT_TOLERANCE = 5e-4
TF32_TOLERANCE = 2e-3
# Triton truncates to TF32 where cuBLAS rounds, so it errs several times as much.
OWN_ERROR_FACTOR = 8.0
# A reference that needs more than this can't tell right from wrong.
MAX_TOLERANCE = 0.1


class Reference:
    def __init__(self, task: Plan, device: Device, weights_seed: int, randomise: bool = True) -> None:
        self.task = task
        self.module = Module(task, device.torch)
        self.has_matmul = traits.has_matmul(task)
        self.uses_tf32 = self.has_matmul and device.is_gpu
        self._device = device
        self._weights_seed = weights_seed
        self._input_maker = InputMaker(task, device)
        self._randomised_after: dict[int, list[int]] = defaultdict(list)
        for slot in slots_of(task):
            if randomise and slot.needs_randomising:
                self._randomised_after[slot.finished_after].append(slot.index)

    @contextlib.contextmanager
    def blamed(self, kind: Kind = INPUT_KIND_TASK) -> Iterator[None]:
        """Running out of memory is left to the caller, who knows what else holds some."""
        too_slow = f"the reference ran for over {REFERENCE_LIMIT_S:.0f} s"
        try:
            with self._device.deadline(REFERENCE_LIMIT_S, lambda: TaskFailed(too_slow, kind)):
                yield
        except torch.OutOfMemoryError:
            raise
        except DEVICE_ERRORS as error:
            raise TaskFailed(first_line(error), kind) from error

    def inputs(self, draw: Draw) -> Inputs:
        with self.blamed(draw.kind):
            return self._input_maker.make(draw)

    def weights(self) -> list[torch.Tensor]:
        """Runs `__init__` afresh from the seed."""

        def randomise(done: int) -> None:
            for index in self._randomised_after.get(done, ()):
                _randomise(self.module.memory.tensor(self.task.weights[index].view))

        with self.blamed():
            self._device.allow_tf32(False)
            self._device.seed(self._weights_seed)
            self.module.construct(randomise)
            return [self.module.memory.tensor(weight.view) for weight in self.task.weights]

    def first_inputs(self) -> Inputs:
        return self.inputs(Draw(INPUT_KIND_TASK, self._weights_seed + 1))

    def build(self) -> None:
        self.weights()
        with self.blamed():
            self.module.settle(self.first_inputs)

    def outputs(self, draw: Draw, inputs: Inputs, tf32: bool) -> list[torch.Tensor]:
        with self._armed(draw, inputs, tf32):
            self.module.steady.run()
            return self.module.outputs()

    def timed(self, draw: Draw) -> tuple[list[torch.Tensor], float, float]:
        """As the baseline runs: outputs, device milliseconds and wall-clock seconds."""
        start = time.perf_counter()
        steady = self.module.steady
        with self._armed(draw, self.inputs(draw), tf32=True):
            device_ms = self._device.time(self, len(steady.steps), steady.run)
            return self.module.outputs(), device_ms, time.perf_counter() - start

    def base_tolerance(self, output: torch.Tensor) -> Tolerance:
        if not is_inexact(output):
            return Tolerance.of(0.0)
        # In a narrow type, two right answers can differ by a rounding or two.
        return Tolerance.of(
            max(TF32_TOLERANCE if self.has_matmul else EXACT_TOLERANCE, self._rounding(output))
        )

    def calibrate(self, draw: Draw, quick: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[Tolerance]]:
        """From the outputs with TF32 on: those with it off, and tolerances that cover their own rounding."""
        expected = others = quick
        if self.uses_tf32:
            expected = self.outputs(draw, self.inputs(draw), tf32=False)
        elif 5 * traits.peak_bytes(self.task, self.task.steady) < self._device.free_bytes():
            others = self._wide_outputs(draw) or quick
        base = [self.base_tolerance(output) for output in expected]
        widened = []
        for tolerance, other, want in zip(base, others, expected, strict=True):
            other = other.to(want.dtype)
            wider = Tolerance.of(max(tolerance.error, OWN_ERROR_FACTOR * difference(other, want).error))
            own_worst = difference(other, want, min(wider.slack, 1.0)).worst
            widened.append(Tolerance(wider.error, max(wider.worst, OWN_ERROR_FACTOR * own_worst)))
        return expected, widened

    @staticmethod
    def _rounding(output: torch.Tensor) -> float:
        return 2 * torch.finfo(output.dtype).eps

    def _wide_outputs(self, draw: Draw) -> list[torch.Tensor] | None:
        """None where an operator has no float64 form, or mixes it with other types."""
        with self._armed(draw, self.inputs(draw), tf32=False), contextlib.suppress(RuntimeError):
            memory = WideMemory(self.task, self.module.memory)
            self.module.forget_call()
            outputs = self.task.steady.outputs
            Routine(self.task.steady.steps, memory, {view.buffer for view in outputs}).run()
            return [memory.tensor(view) for view in outputs]
        return None

    @contextlib.contextmanager
    def _armed(self, draw: Draw, inputs: Inputs, tf32: bool) -> Iterator[None]:
        with self.blamed(draw.kind):
            self._device.allow_tf32(tf32)
            self.module.arm(inputs)
            self._device.seed(draw.seed + 1)
            yield
            self.module.forget_call()


def _randomise(weight: torch.Tensor) -> None:
    """Keeps ones and zeros from hiding a skipped scale or shift. A positive weight stays positive."""
    varied = torch.where(
        weight == 0,
        torch.empty_like(weight).normal_(0, 0.3),
        weight * torch.empty_like(weight).uniform_(0.5, 1.5),
    )
    if weight.numel() == 1:
        # Any other single number hides nothing, and a candidate may fairly take it from its arguments.
        varied = torch.where((weight == 0) | (weight == 1), varied, weight)
    weight.copy_(varied)
