"""A candidate's plan, replayed with the reference's weights."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import torch

from evaluator_service.judge.compare import Fingerprinter
from evaluator_service.judge.reference import Reference
from evaluator_service.plan import steps as flow
from evaluator_service.plan import traits
from evaluator_service.rejection import InfrastructureFault, Rejected
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draw, Draws
from evaluator_service.replay.faults import DEVICE_ERRORS, first_line, is_hardware
from evaluator_service.replay.module import Module, Run
from evaluator_service.replay.routine import Launcher, Routine
from kernel_env.v1.plan_pb2 import PlanStep
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS, STAGE_RUNTIME, STAGE_TIMEOUT
from kernel_env.v1.workers_pb2 import JudgeJob, Substitution

MIN_LIMIT_S = 2.0
LIMIT_OVER_REFERENCE = 50
# Not the candidate's time: queueing a step, and a library's start on an operator that it has not seen.
HOST_STEP_S = 1e-3
LIBRARY_START_S = 20.0
# Timing a step apart adds a few microseconds, which is lost in a step this long.
LONG_STEP_MS = 1.0
OUT_OF_BOUNDS_HINT = (
    " A kernel reads or writes out of bounds. Check the offsets and mask of each load and store; "
    "offsets past 2**31 need int64."
)
_CHANGED_INPUTS = "forward changed its inputs."
_CHANGED_IN_TRAINING = "forward or backward changed an input, or the gradient that backward was given."


def limit_s(job: JudgeJob) -> float:
    """For one call on the device."""
    return max(MIN_LIMIT_S, LIMIT_OVER_REFERENCE * job.reference_ms / 1000)


class Candidate:
    """Builds its module whenever a draw has other weights than the last."""

    def __init__(self, job: JudgeJob, reference: Reference, device: Device, launcher: Launcher) -> None:
        effects = [effect.candidate for effect in job.effects]
        self.module = Module(
            job.candidate, device.torch, job.kernels, launcher, effects, fills=traits.large_fills(job.task)
        )
        self._job = job
        self._reference = reference
        self._device = device
        self._built_for: Draw | None = None
        self._fingerprinter = Fingerprinter()
        # Whether the device is known to be at the module's current step.
        self._in_step = False
        self._last_ms = 0.0
        self._step_ms: list[float] = []

    def build(self, draw: Draw) -> None:
        self.module.release()
        weights = self._reference.weights(draw)
        due: dict[int, list[Substitution]] = defaultdict(list)
        for substitution in self._job.substitutions:
            due[substitution.after_steps].append(substitution)

        def substitute(done: int) -> None:
            for substitution in due.get(done, ()):
                source = weights[substitution.reference_weight]
                target = self.module.memory.tensor(
                    self.module.plan.weights[substitution.candidate_weight].view
                )
                target.copy_(source.t() if substitution.transposed else source.reshape(target.shape))

        with self._blamed(LIBRARY_START_S):
            self.module.construct(substitute)
            weights.clear()
            self._reference.release()
            self.module.settle(lambda: self._reference.first_inputs(draw))
        self._built_for = draw

    def rehearse(self, draw: Draw, checked: bool) -> Run:
        """A call that tunes, loads what the steps need, and waits after each, so that a fault has a line."""
        steady = self.module.steady
        # A last kernel has nothing to warm up, and a slow one would cost a whole run.
        skip_last = not (checked or steady.steps[-1].HasField("operator"))
        return self._call(draw, checked, lambda: self.step_through(steady, skip_last))

    def run(self, draw: Draw, checked: bool) -> Run:
        def timed() -> float:
            steady = self.module.steady
            if not self._step_ms and self._last_ms > LONG_STEP_MS * len(steady.steps):
                return sum(self._time_each_step())
            with self._blamed():
                self._last_ms = self._device.time(self, len(steady.steps), steady.run)
            return self._last_ms

        return self._call(draw, checked, timed)

    def without_launches(self, draw: Draw) -> list[torch.Tensor]:
        """The results that its torch operators alone give."""
        routine = self.module.without_launches()
        with self._blamed(LIBRARY_START_S):
            self.module.restore()
            if draw.repeated:
                self.module.call_once(self._reference.inputs(draw.twin()), routine)
            self.module.arm(self._reference.inputs(draw))
            routine.run()
            results = self.module.results()
        self.module.forget_call()
        return results

    def step_times(self, draws: Draws) -> list[float]:
        """From one of the timed runs if the steps are long, and else from a run of its own."""
        steps = self.module.steady.steps
        if sum(not step.HasField("allocate") for step in steps) == 1:
            return [1.0] * len(steps)
        if not self._step_ms:
            assert self._built_for is not None
            self._call(draws.like(self._built_for), False, lambda: sum(self._time_each_step()))
        return self._step_ms

    def step_through(self, routine: Routine, skip_last: bool = False) -> float:
        """Waits for the device after each step, so that a fault has a line. Its time is 0."""
        steps, self.module.active = routine.steps, routine
        # Each step has a limit of its own, and together they have this one.
        end = time.monotonic() + 5 * self._limit_s() + 3 * LIBRARY_START_S
        with contextlib.ExitStack() as limits:

            def next_step(done: int) -> None:
                limits.close()
                if time.monotonic() > end:
                    raise self._timeout()
                if done < len(steps):
                    is_library = any(flow.operators_in([steps[done]]))
                    limits.enter_context(self._blamed(LIBRARY_START_S if is_library else 0, in_step=True))

            routine.run(next_step, skip_last)
        return 0.0

    def _call(self, draw: Draw, checked: bool, execute: Callable[[], float]) -> Run:
        module, reference = self.module, self._reference
        if self._built_for is None or self._built_for.weights != draw.weights:
            self.build(draw)
        with self._blamed(LIBRARY_START_S):
            module.restore()
            if draw.repeated:
                module.call_once(reference.inputs(draw.twin()))
        start = time.perf_counter()
        inputs = reference.inputs(draw)
        read_only = [
            each for place, each in enumerate(inputs) if place not in reference.module.written_inputs
        ]
        before = self._fingerprinter.of(read_only) if checked else None
        with self._blamed(LIBRARY_START_S):
            module.arm(inputs)
        self._device.seed(draw.seed + 1)
        device_ms = execute()
        run = Run(module.results() if checked else [], None, device_ms, time.perf_counter() - start)
        if checked:
            if module.scratch.overrun():
                message = "A kernel wrote out of bounds, just before or after a tensor. Check its masks."
                raise Rejected(STAGE_RUNTIME, message, self._suspect().line)
            if self._fingerprinter.of(read_only) != before:
                message = _CHANGED_IN_TRAINING if self._job.task.HasField("backward") else _CHANGED_INPUTS
                raise Rejected(STAGE_CORRECTNESS, f"{message} Write to a new tensor.")
            if not reference.module.written_inputs:
                run.inputs = inputs
        module.forget_call()
        return run

    def _time_each_step(self) -> list[float]:
        steady = self.module.steady
        with self._blamed():
            self._step_ms = self._device.time_each_step(self, len(steady.steps), steady.run)
        return self._step_ms

    @contextlib.contextmanager
    def _blamed(self, allowance_s: float = 0.0, in_step: bool = False) -> Iterator[None]:
        self._in_step = in_step
        self._device.allow_tf32(True)
        try:
            with self._device.deadline(self._limit_s() + allowance_s, self._timeout):
                yield
        except torch.OutOfMemoryError as error:
            if self._device.is_crowded():
                raise
            raise Rejected(STAGE_RUNTIME, "Out of GPU memory.", self._current().line) from error
        except DEVICE_ERRORS as error:
            if is_hardware(error):
                raise InfrastructureFault(first_line(error)) from error
            is_fault = first_line(error).startswith("CUDA error")
            hint = OUT_OF_BOUNDS_HINT if "illegal memory access" in str(error) else ""
            line = (self._suspect() if is_fault else self._current()).line
            raise Rejected(STAGE_RUNTIME, f"{first_line(error).rstrip('.')}.{hint}", line) from error

    def _limit_s(self) -> float:
        return limit_s(self._job) + HOST_STEP_S * len(self.module.steady.steps)

    def _timeout(self) -> Rejected:
        message = (
            f"One call ran for over {limit_s(self._job):.3g} s on the GPU, where the reference takes "
            f"{self._job.reference_ms:.3g} ms. It hangs, or is far too slow."
        )
        return Rejected(STAGE_TIMEOUT, message, self._suspect().line)

    def _current(self) -> PlanStep:
        routine = self.module.active
        return routine.steps[routine.position] if routine.steps else PlanStep()

    def _suspect(self) -> PlanStep:
        """The step behind a failure on the device, which reports late: known in step, or with one kernel."""
        if self._in_step:
            return self._current()
        launching = {step.line: step for step in self.module.active.steps if any(flow.launches_in([step]))}
        return launching.popitem()[1] if len(launching) == 1 else PlanStep()
