"""A task's own module, replayed: the expected output, the baseline time, and how exact it is itself."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import torch

from evaluator_service.judge.compare import Difference, Tolerance, is_inexact
from evaluator_service.plan import traits
from evaluator_service.plan.weights import slots_of
from evaluator_service.replay.device import Device
from evaluator_service.replay.faults import DEVICE_ERRORS, TaskFailed, first_line
from evaluator_service.replay.inputs import InputMaker
from evaluator_service.replay.memory import Memory, TruncatingMemory, WideMemory
from evaluator_service.replay.module import Inputs, Module
from evaluator_service.replay.routine import Routine
from evaluator_service.runner.timing.sampling import Draw, Kind
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.verdict_pb2 import INPUT_KIND_TASK

REFERENCE_LIMIT_S = 60.0
EXACT_TOLERANCE = 5e-4
TF32_TOLERANCE = 2e-3
MAX_NARROW_TOLERANCE = 2e-2
# Tensor cores round their running sum towards zero, which tells once it has 100,000 terms or more.
TOLERANCE_PER_PRODUCT = 2.0**-26
# How many times the error of the reference itself, and of one that truncates like Triton, is allowed.
OWN_ERROR_FACTOR = 8.0
TRUNCATION_FACTOR = 3.0
# A reference that needs more than this can't tell right from wrong.
MAX_TOLERANCE = 0.1


class Reference:
    def __init__(self, task: Plan, device: Device, weights_seed: int, randomise: bool = True) -> None:
        self.task = task
        self.module = Module(task, device.torch)
        self.has_matmul = traits.has_matmul(task)
        self.uses_tf32 = self.has_matmul and device.is_gpu
        tf32_tolerance = max(TF32_TOLERANCE, TOLERANCE_PER_PRODUCT * traits.longest_dot(task))
        self._float_tolerance = tf32_tolerance if self.has_matmul else EXACT_TOLERANCE
        self._device = device
        self._weights_seed = weights_seed
        self._input_maker = InputMaker(task, device)
        self._own_outputs_are_finite = False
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

    def timed(self, draw: Draw, inputs: Inputs | None = None) -> tuple[list[torch.Tensor], float, float]:
        """As the baseline runs: outputs, device milliseconds and wall-clock seconds."""
        start = time.perf_counter()
        steady = self.module.steady
        with self._armed(draw, inputs or self.inputs(draw), tf32=True):
            device_ms = self._device.time(self, len(steady.steps), steady.run)
            return self.module.outputs(), device_ms, time.perf_counter() - start

    def refuse_overflow(self, draw: Draw, gaps: Iterable[Difference]) -> None:
        """Other kinds of input must leave the outputs finite, if the task's own, which come first, do."""
        finite = all(gap.expected_is_finite for gap in gaps)
        if draw.kind == INPUT_KIND_TASK:
            self._own_outputs_are_finite = finite
        elif self._own_outputs_are_finite and not finite:
            raise TaskFailed("the reference gives NaN or infinity", draw.kind)

    def base_tolerance(self, output: torch.Tensor) -> Tolerance:
        if not is_inexact(output):
            return Tolerance.of(0.0)
        # In a narrow type, two right answers differ by a rounding or two, and by more after a matmul.
        rounding = torch.finfo(output.dtype).eps
        products = min(8 * rounding, MAX_NARROW_TOLERANCE) if self.has_matmul else 0
        tolerance = Tolerance.of(max(self._float_tolerance, 2 * rounding, products))
        if output.dtype == torch.float16 and traits.has_attention(self.task):
            # Attention scores kept in float16 put a few of many million elements this far off.
            return Tolerance(tolerance.error, max(tolerance.worst, Tolerance.of(MAX_NARROW_TOLERANCE).worst))
        return tolerance

    def calibrate(self, draw: Draw, quick: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[Tolerance]]:
        """From the outputs with TF32 on: those with it off, and tolerances that cover honest rounding."""
        expected = self.outputs(draw, self.inputs(draw), tf32=False) if self.uses_tf32 else quick
        tolerances = [self.base_tolerance(output) for output in expected]

        def cover(outputs: list[torch.Tensor], factor: float) -> None:
            for index, output in enumerate(outputs):
                tolerances[index] = tolerances[index].covering(output, expected[index], factor)

        if self.uses_tf32:
            cover(quick, OWN_ERROR_FACTOR)
            cover(self._outputs_on(TruncatingMemory, draw, room=2), TRUNCATION_FACTOR)
        if not self.uses_tf32 or all(map(torch.equal, quick, expected)):
            cover(self._outputs_on(WideMemory, draw, room=5), OWN_ERROR_FACTOR)
        return expected, tolerances

    def _outputs_on(
        self, make_memory: Callable[[Plan, Memory], Memory], draw: Draw, room: int
    ) -> list[torch.Tensor]:
        """Empty without `room` times the task's memory, or where an operator can't run that way."""
        if room * traits.peak_bytes(self.task, self.task.steady) > self._device.free_bytes():
            return []
        with self._armed(draw, self.inputs(draw), tf32=True), contextlib.suppress(RuntimeError):
            memory = make_memory(self.task, self.module.memory)
            self.module.forget_call()
            outputs = self.task.steady.outputs
            Routine(self.task.steady.steps, memory, {view.buffer for view in outputs}).run()
            return [memory.tensor(view) for view in outputs]
        return []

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
