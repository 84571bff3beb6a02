"""Makes a task's inputs, with the random draws inside `get_inputs` varied."""

import random

import torch

from evaluator_service.plan.domains import must_stay_positive
from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.plan.operators import Role, role_of
from evaluator_service.plan.traits import WIDE_REDUCTION, takes_one_extreme
from evaluator_service.plan.trials import OF_BOTH_SIGNS
from evaluator_service.replay import tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draw
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.module import Inputs
from evaluator_service.replay.routine import Routine
from evaluator_service.replay.shuffling import Shuffler
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.plan_pb2 import Plan, PlanStep, View

OUTLIER_STRETCH = 1000
# Up to 30, below where exp(2x) overflows: enough to matter, and no more than real activations reach.
LEAST_OUTLIER = 10.0
SPIKES = 64
# Brings a variance of 1 under the usual epsilon of a norm.
TINY_SCALE = 1e-3


class InputMaker:
    def __init__(self, task: Plan, device: Device) -> None:
        self._task = task
        self._device = device
        self._memory = Memory(task, device.torch)
        self.shuffler = Shuffler(task, set(range(len(task.draw.outputs))) - task.pins.inputs.keys())
        self._takes_one_extreme = takes_one_extreme(task)
        self._positive = must_stay_positive(task)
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

    def make(self, draw: Draw, for_first_call: bool = False) -> Inputs:
        task = self._task
        pins = task.first_pins if for_first_call and task.HasField("first_pins") else task.pins
        memory, choices = self._memory, random.Random(draw.style)
        # The same for all inputs, so that a row is still special in their sum.
        place = choices.random()

        changes_signs = draw.kind in OF_BOTH_SIGNS
        spared = self._positive if draw.weights.guarded and changes_signs else set()

        def pin(view: View, data: bytes) -> None:
            tensors.bytes_on(memory.storages[view.buffer])[: len(data)].copy_(tensors.from_bytes(data))

        def vary(done: int) -> None:
            if done and done - 1 in pins.draws:
                pin(task.draw.steps[done - 1].operator.results[0], pins.draws[done - 1])
            elif done and (view := self._drawn[done - 1]) is not None and view.buffer not in spared:
                _vary(memory.tensor(view), draw.kind, choices, place, self._takes_one_extreme)

        self._device.seed(draw.seed)
        memory.reset()
        try:
            if changes_signs and not spared:
                for index in self._allocated:
                    memory.reserved[index] = torch.UntypedStorage(
                        memory.size_bytes(index), device=memory.device
                    )
                self._without_draws.run(vary)
            else:
                self._routine.run(vary)
            if draw.shuffled:
                self.shuffler.shuffle(memory)
            for index, data in pins.inputs.items():
                pin(task.draw.outputs[index], data)
            return [memory.storages[view.buffer] for view in task.draw.outputs]
        finally:
            memory.storages = {}
            memory.reserved.clear()


def _drawn_by(step: PlanStep) -> View | None:
    if step.HasField("operator") and role_of(step.operator) is Role.DRAW and len(step.operator.results) == 1:
        view = step.operator.results[0]
        return view if view.dtype in FLOAT_BYTES else None
    return None


def _vary(
    values: torch.Tensor, kind: pb.InputKind.ValueType, choices: random.Random, place: float, whole: bool
) -> None:
    """Outliers and position scales make nothing negative, so they suit tasks that need positive inputs.

    `place`, from 0 to 1, says which rows are special. With `whole` all are, for a task that has no rows.
    """
    match kind:
        case pb.INPUT_KIND_SIGNED:
            _normal(values, choices, 1)
        case pb.INPUT_KIND_RESCALED:
            _normal(values, choices, 4)
            for rows in [values] if whole else _a_slice_of_each_axis(values, place):
                rows.abs_().add_(1).neg_()
        case pb.INPUT_KIND_NEAR_UNIT:
            signs = torch.empty(values.shape[-1:], device=values.device).normal_(0.3, 1).sign_()
            values.normal_(1, 0.01).mul_(signs)
        case pb.INPUT_KIND_OUTLIERS | pb.INPUT_KIND_SPIKES if values.numel() > 1:
            if kind == pb.INPUT_KIND_SPIKES and values.numel() >= WIDE_REDUCTION:
                stretch = values.numel() // SPIKES
                _plant(values, stretch, min(stretch / 8, torch.finfo(values.dtype).max ** 0.25))
            else:
                if values.dim() > 2:
                    # Pooling averages single values away, so each sample's channels also get their own sizes.
                    _scale(values, (*values.shape[:2], *[1] * (values.dim() - 2)))
                _plant(values, min(values.numel(), OUTLIER_STRETCH), LEAST_OUTLIER)
            for rows in [values] if whole else _a_slice_of_each_axis(values, place):
                rows.abs_().add_(0.25)
        case pb.INPUT_KIND_POSITION_SCALED if values.dim() > 0:
            for shape in ((*values.shape[:-1], 1), values.shape[-1:]):
                _scale(values, shape)
            for rows in _a_slice_of_each_axis(values, place):
                rows.mul_(TINY_SCALE)


def _scale(values: torch.Tensor, shape: tuple[int, ...]) -> None:
    values.mul_(values.new_empty(shape).uniform_(-1, 1).exp_())


def _normal(values: torch.Tensor, choices: random.Random, size: float) -> None:
    scale = size * choices.uniform(0.7, 1.3)
    # Off centre, so that a sum over everything is not lost in its own rounding.
    values.normal_(choices.choice((-1, 1)) * choices.uniform(0.1, 0.2) * scale, scale)


def _a_slice_of_each_axis(values: torch.Tensor, place: float) -> list[torch.Tensor]:
    """Whichever axes a task reduces over, one of these holds all that goes into some result."""
    return [values.select(axis, int(place * size)) for axis, size in enumerate(values.shape) if size > 1]


def _plant(values: torch.Tensor, stretch: int, least: float) -> None:
    """One value of up to three times `least` in each stretch. No two collide, so the result is repeatable."""
    flat = values.contiguous().view(-1)
    stretches = flat[: len(flat) // stretch * stretch].view(-1, stretch)
    places = torch.randint(stretch, (len(stretches), 1), device=values.device)
    stretches.scatter_(1, places, values.new_empty(places.shape).uniform_(least, 3 * least))
    if not values.is_contiguous():
        values.copy_(flat.view(values.shape))
