"""Checks and times a candidate as KernelBench's own evaluation does. No reward depends on it.

It is far easier to pass than `judge.py`, on purpose: it shows what a score there would be.
"""

import time
from collections.abc import Callable
from statistics import fmean
from typing import override

import torch

from evaluator_service.judge.candidate import Candidate
from evaluator_service.judge.reference import Reference
from evaluator_service.plan import steps as flow
from evaluator_service.plan.weights import slots_of
from evaluator_service.rejection import Rejected
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draw, Draws
from evaluator_service.replay.module import Module
from evaluator_service.replay.routine import Launcher
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.task_pb2 import PRECISION_BF16, PRECISION_FP16
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS
from kernel_env.v1.workers_pb2 import JudgeJob, Measurement

# These five are KernelBench's. Each tolerance is both `atol` and `rtol`.
TRIALS = 5
TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = 1e-2
WARM_UP_RUNS = 3
TIMED_RUNS = 100
# A slow module gets fewer runs: those that fit this much wall-clock time, or else the least.
TIMING_BUDGET_S = 1.0
LEAST_TIMED_RUNS = 3
# `allclose` makes several temporaries, for which the largest outputs leave no room.
PIECE_ELEMENTS = 1 << 24


def draws_of(job: JudgeJob) -> list[Draw]:
    """One set of weights, and new inputs for each trial, all as the task draws them."""
    draws = Draws(job.seed)
    return [draws.of_trial(index) for index in range(TRIALS)]


class PlainReference(Reference):
    """The task's module, with its weights as `__init__` makes them."""

    @override
    def weights(self, draw: Draw) -> list[torch.Tensor]:
        """KernelBench copies no weights. It sets the same seed before each module's `__init__`."""
        seed, self._built_for = draw.weights.seed, None
        arguments_made = _steps_for_init_arguments(self.task)
        with self._blamed(draw):
            self._device.seed(seed)
            self.module.construct(lambda done: self._device.seed(seed) if done == arguments_made else None)
        # For the candidate's `__init__`, which runs next.
        self._device.seed(seed)
        return [self.module.memory.tensor(weight.view) for weight in self.task.weights]

    def check(self, draw: Draw, outputs: list[torch.Tensor]) -> None:
        """Raises `Rejected` unless the candidate's outputs are close to this module's."""
        is_half = self.task.precision in (PRECISION_FP16, PRECISION_BF16)
        tolerance = HALF_PRECISION_TOLERANCE if is_half else TOLERANCE
        with self._armed(draw, None, tf32=True):
            self.module.steady.run()
            pairs = zip(_outputs(self.module), outputs, strict=True)
            is_close = all(_is_close(want, got, tolerance) for want, got in pairs)
        if not is_close:
            message = f"In trial {draw.trial + 1}, torch.allclose fails at atol = rtol = {tolerance:g}."
            raise Rejected(STAGE_CORRECTNESS, message)


class PlainCandidate(Candidate):
    """A candidate of which only the outputs count. It may change its inputs."""

    def outputs(self, draw: Draw) -> list[torch.Tensor]:
        """From one call. The first also tunes, as it does in KernelBench."""
        outputs: list[torch.Tensor] = []

        def execute() -> float:
            # KernelBench runs the two modules one after the other, so they draw different random numbers.
            self._device.seed(draw.seed + 2)
            self.step_through(self.module.steady)
            outputs.extend(_outputs(self.module))
            return 0.0

        self._call(draw, False, execute)
        return outputs


def check_and_time(job: JudgeJob, device: Device, launcher: Launcher) -> Measurement:
    """Raises `Rejected` for a wrong candidate."""
    reference, draws = PlainReference(job.task, device), draws_of(job)
    candidate = PlainCandidate(job, reference, device, launcher)
    with device.with_exact_matmuls():
        for draw in draws:
            reference.check(draw, candidate.outputs(draw))
        return Measurement(
            candidate_ms=mean_ms(lambda: candidate.run(draws[0], checked=False).device_ms),
            reference_ms=[mean_ms(lambda: reference.timed(draws[0]).device_ms)],
        )


def mean_ms(run_ms: Callable[[], float]) -> float:
    """The mean of many runs, after a few to warm up."""
    for _ in range(WARM_UP_RUNS):
        run_ms()
    end = time.monotonic() + TIMING_BUDGET_S
    times = [run_ms() for _ in range(LEAST_TIMED_RUNS)]
    while len(times) < TIMED_RUNS and time.monotonic() < end:
        times.append(run_ms())
    return fmean(times)


def _steps_for_init_arguments(task: Plan) -> int:
    """How many of the plan's first steps belong to `get_init_inputs`."""
    buffers = {view.buffer for view in flow.tensors_in(task.init_arguments)}
    return max((slot.filled_after for slot in slots_of(task) if slot.buffer in buffers), default=0)


def _outputs(module: Module) -> list[torch.Tensor]:
    return [module.memory.tensor(view) for view in module.plan.steady.outputs]


def _is_close(want: torch.Tensor, got: torch.Tensor, tolerance: float) -> bool:
    """The reference's comes first, as in KernelBench, so `rtol` is of the candidate's values."""
    pieces = (tensor.reshape(-1).split(PIECE_ELEMENTS) for tensor in (want, got))
    return all(torch.allclose(a, b, atol=tolerance, rtol=tolerance) for a, b in zip(*pieces, strict=True))
