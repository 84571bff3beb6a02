"""A task under construction."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from env_service.kernel_tasks.generator.values import Values

# An H100's peak rates, for float32 with TF32 on.
_ELEMENTS_PER_MS = 3.35e9 / 4
_FLOPS_PER_MS = 4.95e11

# A value for each of a task's sizes, by name.
Workload = Mapping[str, int]


@dataclass(frozen=True)
class Size:
    """A global of the task."""

    name: str
    on_gpu: int
    in_interpreter: int

    @property
    def dim(self) -> "Dim":
        return Dim(self.name, self.on_gpu, lambda workload: workload[self.name])


@dataclass(frozen=True)
class Dim:
    """One axis of a tensor."""

    # Python, in terms of the task's globals.
    text: str
    # In the first workload, by which the task is planned.
    size: int
    size_in: Callable[[Workload], int] = field(compare=False)

    def halved(self) -> "Dim":
        return Dim(f"({self.text} + 1) // 2", (self.size + 1) // 2, lambda w: (self.size_in(w) + 1) // 2)

    def doubled(self) -> "Dim":
        return Dim(f"2 * {self.text}", 2 * self.size, lambda w: 2 * self.size_in(w))


Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class Step:
    """One operator, as it appears in the task."""

    name: str
    forward: str
    init: str = ""
    # Further tensors for `forward`: each one's name, and its shape after the batch.
    inputs: tuple[tuple[str, Shape], ...] = ()
    sizes: tuple[Size, ...] = ()
    # The number in an elementwise operator's formula.
    constant: float = 0
    # The axes that a reduction or scan goes along.
    axis: Shape = ()
    # The shapes of large tensors that it makes on the way, such as attention's scores.
    scratch: tuple[Shape, ...] = ()
    # How often eager PyTorch reads or writes as much as the operator's input and output, on average.
    passes: float = 2
    flops: float = 0
    # A guess, on the high side, at how far PyTorch is from the peak rates.
    slowdown: float = 1.3
    # It uses a torch function that no KernelBench task uses.
    novel: bool = False
    # It bounds its results or sets a floor under them, after which the largest of many says little.
    blunt_maximum: bool = False

    @property
    def attribute(self) -> str:
        """The layer or parameter that `init` makes, such as "self.norm"."""
        return self.init.partition(" = ")[0]


@dataclass(frozen=True)
class Draft:
    """Shapes leave out the batch, which is chosen last, and costs are for one item of it."""

    input_shape: Shape
    input_sizes: tuple[Size, ...]
    channels_last: bool
    shape: Shape
    steps: tuple[Step, ...] = ()
    # The shape that each step is given.
    step_shapes: tuple[Shape, ...] = ()
    values: Values = Values()  # noqa: RUF009
    fastest_ms: float = 0
    slowest_ms: float = 0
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
    def space(self) -> Shape:
        """The axes that a convolution slides over."""
        return () if self.channels_last else self.shape[1:]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (*self.input_sizes, *(size for step in self.steps for size in step.sizes))

    @property
    def tensors(self) -> tuple[Shape, ...]:
        """The shapes of the inputs, and of all that the steps make."""
        inputs = (shape for step in self.steps for _, shape in step.inputs)
        scratch = (shape for step in self.steps for shape in step.scratch)
        return (*self.step_shapes, self.shape, *inputs, *scratch)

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
            step_shapes=(*self.step_shapes, self.shape),
            values=values,
            fastest_ms=self.fastest_ms + step_ms,
            slowest_ms=self.slowest_ms + step_ms * step.slowdown,
            just_mixed=False,
            blunt_maximum=self.blunt_maximum or step.blunt_maximum,
        )


# Gives None where the operator does not apply.
Operator = Callable[[Draft, Random], Draft | None]


def elements(shape: Sequence[Dim]) -> int:
    return math.prod(dim.size for dim in shape)


def elements_in(shape: Sequence[Dim], workload: Workload) -> int:
    return math.prod(dim.size_in(workload) for dim in shape)
