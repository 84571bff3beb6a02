"""Kernels in which each program fills one stretch of the output: elementwise ones, GLU and pools."""

from collections.abc import Sequence
from dataclasses import dataclass

from env_service.kernel_tasks.generator.render import block
from env_service.kernel_tasks.generator.solver import elementwise
from env_service.kernel_tasks.generator.solver.elementwise import Elementwise
from env_service.kernel_tasks.generator.solver.kernel import Core, Kernel
from env_service.kernel_tasks.generator.solver.style import Style

_SIDES = {1: ("width",), 2: ("height", "width"), 3: ("depth", "height", "width")}


@dataclass(frozen=True)
class _Source:
    """How a flat kernel gets the block x that belongs at the output's `offsets`."""

    statements: Sequence[str]
    setup: Sequence[str]
    sizes: Sequence[str] = ()


@dataclass(frozen=True)
class Flat(Core):
    """Loads x as it is, for elementwise operators that have nothing else to join."""

    channels_last: bool

    def kernel(self, before: Sequence[Elementwise], after: Sequence[Elementwise], style: Style) -> Kernel:
        source, channel = self._source(), elementwise.channel_by_offset("out", self.channels_last)
        return Kernel(
            body=[
                "offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)",
                "mask = offsets < n",
                *source.statements,
                *elementwise.apply(after, channel),
                "tl.store(out_ptr + offsets, x, mask=mask)",
            ],
            setup=[*source.setup, "n = out.numel()"],
            grid=f"(triton.cdiv(n, {style.block}),)",
            sizes={name: name for name in ("n", *source.sizes)} | elementwise.sizes_for(after, channel),
            blocks={"BLOCK": style.block},
            warps=8 if style.block > 1024 else 4,
        )

    def _source(self) -> _Source:
        return _Source([elementwise.load("x")], ["out = torch.empty_like(x)"])


class Glu(Flat):
    """The first half of each row, times the sigmoid of the second."""

    def _source(self) -> _Source:
        statements = [
            "source = offsets // half * 2 * half + offsets % half",
            elementwise.load("x", "source"),
            "x = x * tl.sigmoid(tl.load(x_ptr + source + half, mask=mask, other=0.0).to(tl.float32))",
        ]
        return _Source(
            statements, ["half = x.shape[-1] // 2", "out = x.new_empty(*x.shape[:-1], half)"], ["half"]
        )


@dataclass(frozen=True)
class Pool(Flat):
    """Windows of 3 at stride 2, with padding 1. The padding counts in an average, as in PyTorch."""

    axes: int
    takes_maximum: bool

    def _source(self) -> _Source:
        sides = _SIDES[self.axes]
        # Each side's position is named by its first letter.
        position, rest = [], "offsets"
        for side in reversed(sides):
            position.append(f"out_{side[0]} = {rest} % out_{side}")
            rest += f" // out_{side}"
        source = "plane"
        for side in sides:
            source = f"{source if side == sides[0] else f'({source})'} * {side} + {side[0]}"
        inside = " & ".join(f"({side[0]} >= 0) & ({side[0]} < {side})" for side in sides)
        padding = '-float("inf")' if self.takes_maximum else "0.0"
        window = [
            f"inside = mask & {inside}",
            f"source = {source}",
            f"tap = tl.load(x_ptr + source, mask=inside, other={padding}).to(tl.float32)",
            "x = tl.maximum(x, tap)" if self.takes_maximum else "x += tap",
        ]
        for letter in (side[0] for side in reversed(sides)):
            place = f"{letter} = 2 * out_{letter} + tap_{letter} - 1"
            window = [block(f"for tap_{letter} in range(3)", place, *window)]
        statements = [
            *position,
            f"plane = {rest}",
            f"x = tl.full((BLOCK,), {padding}, tl.float32)",
            *window,
            *[f"x = x / {3**self.axes}"] * (not self.takes_maximum),
        ]
        out_sides = [f"out_{side}" for side in sides]
        setup = [
            f"batch_size, channels, {', '.join(sides)} = x.shape",
            *(f"out_{side} = ({side} + 1) // 2" for side in sides),
            f"out = x.new_empty(batch_size, channels, {', '.join(out_sides)})",
        ]
        return _Source(statements, setup, [*sides, *out_sides])
