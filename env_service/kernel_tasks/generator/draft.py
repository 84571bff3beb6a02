"""A task under construction."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from env_service.kernel_tasks.generator.values import Values

# An H100's peak rates, for float32 with TF32 on.
_ELEMENTS_PER_MS = 3.35e9 / 4
_FLOPS_PER_MS = 4.95e11


@dataclass(frozen=True)
class Size:
    """A global of the task."""

    name: str
    on_gpu: int
    in_interpreter: int

    @property
    def dim(self) -> "Dim":
        return Dim(self.name, self.on_gpu)


@dataclass(frozen=True)
class Dim:
    # Python, in terms of the task's globals.
    text: str
    size: int


@dataclass(frozen=True)
class Step:
    """One operator, as it appears in the task."""

    name: str
    forward: str
    init: str = ""
    # Further tensors for `forward`: each one's name, and its shape after the batch.
    inputs: tuple[tuple[str, tuple[Dim, ...]], ...] = ()
    sizes: tuple[Size, ...] = ()
    # How often eager PyTorch reads or writes as much as the operator's input and output, on average.
    passes: float = 2
    flops: float = 0
    # A guess, on the high side, at how far PyTorch is from the peak rates.
    slowdown: float = 1.3
    # It uses a torch function that no KernelBench task uses.
    novel: bool = False
    # It bounds its results or sets a floor under them, after which the largest of many says little.
    blunt_maximum: bool = False


@dataclass(frozen=True)
class Draft:
    """Shapes leave out the batch, which is chosen last, and costs are for one item of it."""

    input_shape: tuple[Dim, ...]
    input_sizes: tuple[Size, ...]
    channels_last: bool
    shape: tuple[Dim, ...]
    steps: tuple[Step, ...] = ()
    values: Values = Values()  # noqa: RUF009
    fastest_ms: float = 0
    slowest_ms: float = 0
    largest_tensor: int = 0
    # What has happened since the last matmul or convolution.
    just_mixed: bool = False
    normalised: bool = False
    blunt_maximum: bool = False

    @property
    def channels(self) -> Dim:
        return self.shape[-1 if self.channels_last else 0]

    @property
    def channel_axis(self) -> int:
        return -1 if self.channels_last else 1

    @property
    def space(self) -> tuple[Dim, ...]:
        """The axes that a convolution slides over."""
        return () if self.channels_last else self.shape[1:]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (*self.input_sizes, *(size for step in self.steps for size in step.sizes))

    def fresh(self, name: str) -> str:
        """The name, with a number if the task already has such a global, layer or input."""
        taken = set(re.findall(r"\w+", " ".join(step.forward for step in self.steps)))
        taken.update(size.name for size in self.sizes)
        numbered = (f"{name}{number}" for number in range(2, len(taken) + 3))
        return name if name not in taken else next(other for other in numbered if other not in taken)

    def then(self, step: Step, values: Values, shape: Sequence[Dim] | None = None) -> "Draft":
        shape = self.shape if shape is None else tuple(shape)
        before, after = elements(self.shape), elements(shape)
        step_ms = max(step.passes * (before + after) / 2 / _ELEMENTS_PER_MS, step.flops / _FLOPS_PER_MS)
        return replace(
            self,
            shape=shape,
            steps=(*self.steps, step),
            values=values,
            fastest_ms=self.fastest_ms + step_ms,
            slowest_ms=self.slowest_ms + step_ms * step.slowdown,
            largest_tensor=max(self.largest_tensor, before, after, *(elements(s) for _, s in step.inputs)),
            just_mixed=False,
            blunt_maximum=self.blunt_maximum or step.blunt_maximum,
        )


# Gives None where the operator does not apply.
Operator = Callable[[Draft, Random], Draft | None]


def elements(shape: Sequence[Dim]) -> int:
    return math.prod(dim.size for dim in shape)
