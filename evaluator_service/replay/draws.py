"""The seeds of an evaluation."""

import random
from dataclasses import dataclass, replace

from evaluator_service.plan.trials import AS_WRITTEN
from kernel_env.v1.verdict_pb2 import (
    INPUT_KIND_TASK,
    WEIGHT_KIND_TASK,
    WEIGHT_KIND_UNSPECIFIED,
    InputKind,
    WeightKind,
)
from kernel_env.v1.workers_pb2 import TrialSpec

# For the audit: even the weights that start as ones and zeros stay as they are.
UNTOUCHED = WEIGHT_KIND_UNSPECIFIED


@dataclass(frozen=True)
class WeightDraw:
    """One set of values for a task's weights."""

    kind: WeightKind.ValueType
    seed: int
    # As in `TrialSpec`. It holds for the draw's inputs too.
    guarded: bool = False


@dataclass(frozen=True)
class Draw:
    """All the values that one call runs on: its inputs, and the module's weights."""

    weights: WeightDraw
    # Picks the inputs' values.
    seed: int
    # Picks their scale and offset, and the rows that are special.
    style: int = 0
    kind: InputKind.ValueType = INPUT_KIND_TASK
    # As in `TrialSpec`.
    shuffled: bool = False
    repeated: bool = False
    # The index of the trial that it belongs to.
    trial: int = 0

    @property
    def is_as_written(self) -> bool:
        return (self.kind, self.weights.kind, self.shuffled) == (INPUT_KIND_TASK, WEIGHT_KIND_TASK, False)

    def twin(self) -> "Draw":
        """Other values from the same distribution. What differs between their outputs is the signal."""
        return replace(self, seed=self.seed + 2, repeated=False)


class Draws:
    """Every seed of one evaluation follows from its own, so that it can be run again."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.random = random.Random(seed)

    def of_trial(self, index: int = 0, spec: TrialSpec = AS_WRITTEN, attempt: int = 0) -> Draw:
        """Each further attempt has new weights. Opposite weights share their seed with the varied ones."""
        family = "own" if spec.weights == WEIGHT_KIND_TASK else "varied"
        weights = WeightDraw(spec.weights, self._seed_for(family, attempt and (index, attempt)), spec.guarded)
        seed = self._seed_for(index, attempt)
        return Draw(weights, seed, seed, spec.inputs, spec.shuffled, spec.repeated, index)

    def like(self, draw: Draw) -> Draw:
        """New inputs of the same kind, for a run that is timed but not checked."""
        seed = self.random.getrandbits(62)
        return replace(draw, seed=seed, style=seed, repeated=False)

    def _seed_for(self, *purpose: object) -> int:
        return random.Random(f"{self._seed}/{purpose}").getrandbits(62)
