"""Kernels that look along an axis: norms, reductions and scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from env_service.kernel_tasks.generator.render import block
from env_service.kernel_tasks.generator.solver import elementwise
from env_service.kernel_tasks.generator.solver.elementwise import Elementwise
from env_service.kernel_tasks.generator.solver.kernel import Core, Kernel
from env_service.kernel_tasks.generator.solver.style import Style
from env_service.kernel_tasks.generator.solver.walks import Walk

# A program holds a whole axis in registers only up to this many elements.
_MAX_HELD = 16384
_STORE = "tl.store(out_ptr + offsets, x, mask=mask)"


@dataclass(frozen=True)
class _Statistic:
    """The sum or the maximum of a term over the axis."""

    name: str
    term: str
    # Triton in {}, which stands for that sum or maximum.
    finish: str = "{}"
    is_maximum: bool = False

    @property
    def neutral(self) -> str:
        return '-float("inf")' if self.is_maximum else "0.0"

    @property
    def masked_term(self) -> str:
        return f"tl.where(mask, {self.term}, {self.neutral})"

    def of(self, terms: str) -> str:
        return f"{self.name} = " + self.finish.format(
            f"tl.{'max' if self.is_maximum else 'sum'}({terms}, axis=0)"
        )

    def in_a_loop(self, walk: Walk, read_block: Sequence[str]) -> list[str]:
        terms = f"{self.name}_terms"
        add = (
            f"{terms} = tl.maximum({terms}, {self.masked_term})"
            if self.is_maximum
            else f"{terms} += {self.masked_term}"
        )
        return [
            f"{terms} = tl.full({walk.block_shape}, {self.neutral}, tl.float32)",
            _loop(*read_block, add),
            self.of(terms),
        ]


@dataclass(frozen=True)
class Recipe:
    """An operator as the statistics that it needs, in order, and what it makes of them."""

    statistics: tuple[_Statistic, ...]
    # Statements that give `result` or, if the axis is kept, the new x.
    statements: str = ""
    keeps_axis: bool = False


_PEAK = _Statistic("peak", "x", is_maximum=True)
_MEAN = _Statistic("mean", "x", "{} / length")
_TOTAL = _Statistic("total", "tl.exp(x - peak)")
_DEVIATION = "(x - mean) * (x - mean)"

# PyTorch's default eps, and the one that the generator gives an RMS norm.
STANDARDISE = Recipe(
    (_MEAN, _Statistic("variance", _DEVIATION, "{} / length")),
    "x = (x - mean) * tl.rsqrt(variance + 1e-5)",
    True,
)
RMS_NORMALISE = Recipe(
    (_Statistic("mean_square", "x * x", "{} / length"),), "x = x * tl.rsqrt(mean_square + 1e-6)", True
)
ENDINGS = {
    "Sum": Recipe((_Statistic("result", "x"),)),
    "Mean": Recipe((_Statistic("result", "x", "{} / length"),)),
    "Max": Recipe((_Statistic("result", "x", is_maximum=True),)),
    "LogSumExp": Recipe((_PEAK, _TOTAL), "result = peak + tl.log(total)"),
    "L2Norm": Recipe((_Statistic("result", "x * x", "tl.sqrt({})"),)),
    "Variance": Recipe((_MEAN, _Statistic("result", _DEVIATION, "{} / (length - 1)"))),
    "Softmax": Recipe((_PEAK, _TOTAL), "x = tl.exp(x - peak) / total", True),
    "LogSoftmax": Recipe((_PEAK, _TOTAL), "x = x - peak - tl.log(total)", True),
    "L2Normalize": Recipe(
        (_Statistic("norm", "x * x", "tl.sqrt({})"),), "x = x / tl.maximum(norm, 1e-12)", True
    ),
    # Masked elements come last along the axis, so they reach no running sum that is stored.
    "CumSum": Recipe((), "x = tl.cumsum(x, axis=0)", True),
}


@dataclass(frozen=True)
class Reduction(Core):
    recipe: Recipe
    walk: Walk
    # The axis's greatest length in any workload.
    longest: int

    takes_prologue: ClassVar[bool] = True

    def kernel(self, before: Sequence[Elementwise], after: Sequence[Elementwise], style: Style) -> Kernel:
        walk, recipe = self.walk, self.recipe
        strip, whole = math.prod(walk.blocks.values()), 1 << (self.longest - 1).bit_length()
        loops = style.loops or whole * strip > _MAX_HELD
        size = min(whole, style.block // strip) if loops else whole
        read = [*walk.locate, elementwise.load("x"), *elementwise.apply(before, walk.channel)]
        finish = recipe.statements.splitlines()
        if recipe.keeps_axis:
            # The operators before the reduction may have found the channel already.
            applied = elementwise.apply(after, walk.channel)
            finish += [line for line in applied if not (line.startswith("channel = ") and line in read)]
        finish.append(_STORE if recipe.keeps_axis else walk.store_reduced)
        out = "torch.empty_like(x)" if recipe.keeps_axis else f"x.new_empty({walk.reduced_shape})"
        return Kernel(
            body=[*walk.start, *(self._in_loops(read, finish) if loops else self._at_once(read, finish))],
            setup=[*walk.setup, f"out = {out}"],
            grid=walk.grid,
            sizes={name: name for name in walk.sizes}
            | elementwise.sizes_for([*before, *after], walk.channel),
            blocks={"BLOCK": size if loops else "triton.next_power_of_2(length)", **walk.blocks},
            warps=min(max(4, size * strip // 512), 16),
        )

    def _at_once(self, read: list[str], finish: list[str]) -> list[str]:
        statistics = (each.of(each.masked_term) for each in self.recipe.statistics)
        return ["index = tl.arange(0, BLOCK)", *read, *statistics, *finish]

    def _in_loops(self, read: list[str], finish: list[str]) -> list[str]:
        """A pass over the axis for each statistic, and one more to write a result that keeps the axis."""
        if not self.recipe.statistics:
            return self._running_sum(read)
        passes = [line for each in self.recipe.statistics for line in each.in_a_loop(self.walk, read)]
        if not self.recipe.keeps_axis:
            return [*passes, *finish]
        return [*passes, _loop(*read, *finish)]

    def _running_sum(self, read: list[str]) -> list[str]:
        return [
            f"carry = tl.zeros({self.walk.block_shape}, tl.float32)",
            _loop(
                *read,
                "tl.store(out_ptr + offsets, carry + tl.cumsum(x, axis=0), mask=mask)",
                "carry += tl.sum(x, axis=0)",
            ),
        ]


def _loop(*lines: str) -> str:
    return block("for start in range(0, length, BLOCK)", "index = start + tl.arange(0, BLOCK)", *lines)
