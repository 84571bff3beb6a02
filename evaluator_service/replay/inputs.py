"""Makes a task's inputs, with the random draws inside `get_inputs` varied."""

import random

import torch

from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import Role, role_of
from evaluator_service.plan.traits import WIDE_REDUCTION
from evaluator_service.replay.device import Device
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.module import Inputs
from evaluator_service.replay.routine import Routine
from evaluator_service.runner.timing.sampling import Draw, Kind
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Plan, PlanStep, View

OUTLIER_STRETCH = 1000
# Up to 30, below where exp(2x) overflows: enough to matter, and no more than real activations reach.
LEAST_OUTLIER = 10.0
SPIKES = 64
_REDRAWN = (pb.INPUT_KIND_SIGNED, pb.INPUT_KIND_RESCALED, pb.INPUT_KIND_NEAR_UNIT)


class InputMaker:
    def __init__(self, task: Plan, device: Device) -> None:
        self._task = task
        self._device = device
        self._memory = Memory(task, device.torch)
        self._drawn = [_drawn_by(step) for step in task.draw.steps]
        keep = {view.buffer for view in (*task.draw.outputs, *filter(None, self._drawn))}
        self._routine = Routine(task.draw.steps, self._memory, keep)
        # A draw whose values are replaced anyway needs only its memory.
        without_draws = [
            step if view is None or not step.operator.created else PlanStep(allocate=view.buffer)
            for step, view in zip(task.draw.steps, self._drawn, strict=True)
        ]
        self._without_draws = Routine(without_draws, self._memory, keep)
        self._allocated = [step.allocate for step in without_draws if step.HasField("allocate")]

    def make(self, draw: Draw) -> Inputs:
        memory, choices = self._memory, random.Random(draw.seed)

        def vary(done: int) -> None:
            if done and (view := self._drawn[done - 1]) is not None:
                _vary(memory.tensor(view), draw.kind, choices)

        self._device.seed(draw.seed)
        memory.reset()
        try:
            if draw.kind in _REDRAWN:
                for index in self._allocated:
                    memory.reserved[index] = torch.UntypedStorage(
                        memory.size_bytes(index), device=memory.device
                    )
                self._without_draws.run(vary)
            else:
                self._routine.run(vary)
            return [memory.storages[view.buffer] for view in self._task.draw.outputs]
        finally:
            memory.storages = {}
            memory.reserved.clear()


def _drawn_by(step: PlanStep) -> View | None:
    if step.HasField("operator") and role_of(step.operator) is Role.DRAW and len(step.operator.results) == 1:
        view = step.operator.results[0]
        return view if view.dtype in FLOAT_BYTES else None
    return None


def _vary(values: torch.Tensor, kind: Kind, choices: random.Random) -> None:
    """Outliers and position scales keep the draw's signs, so they suit tasks that need positive inputs."""
    match kind:
        case pb.INPUT_KIND_SIGNED | pb.INPUT_KIND_RESCALED:
            scale = choices.uniform(0.7, 1.3) * (4 if kind == pb.INPUT_KIND_RESCALED else 1)
            # Off centre, so that a sum over everything is not lost in its own rounding.
            values.normal_(choices.choice((-1, 1)) * choices.uniform(0.1, 0.2) * scale, scale)
        case pb.INPUT_KIND_NEAR_UNIT:
            signs = torch.empty(values.shape[-1:], device=values.device).normal_(0.3, 1).sign_()
            values.normal_(1, 0.01).mul_(signs)
        case pb.INPUT_KIND_SPIKES if values.numel() >= WIDE_REDUCTION:
            stretch = values.numel() // SPIKES
            _plant(values, stretch, min(stretch / 8, torch.finfo(values.dtype).max ** 0.25))
        case pb.INPUT_KIND_OUTLIERS | pb.INPUT_KIND_SPIKES if values.numel() > 1:
            _plant(values, min(values.numel(), OUTLIER_STRETCH), LEAST_OUTLIER)
        case pb.INPUT_KIND_POSITION_SCALED if values.dim() > 0:
            for shape in ((*values.shape[:-1], 1), values.shape[-1:]):
                values.mul_(values.new_empty(shape).uniform_(-1, 1).exp_())


def _plant(values: torch.Tensor, stretch: int, least: float) -> None:
    """One value of up to three times `least` in each stretch. No two collide, so the result is repeatable."""
    flat = values.contiguous().view(-1)
    stretches = flat[: len(flat) // stretch * stretch].view(-1, stretch)
    places = torch.randint(stretch, (len(stretches), 1), device=values.device)
    stretches.scatter_(1, places, values.new_empty(places.shape).uniform_(least, 3 * least))
    if not values.is_contiguous():
        values.copy_(flat.view(values.shape))
