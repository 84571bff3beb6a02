"""A kernel with its launch, and how both are written out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import ClassVar

from env_service.kernel_tasks.generator.render import function
from env_service.kernel_tasks.generator.solver.elementwise import Argument, Elementwise
from env_service.kernel_tasks.generator.solver.style import Style

# A call that is longer goes on several lines.
_MAX_CALL_CHARS = 96


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Reads the tensor x, and fills a new one, `out`."""

    body: Sequence[str]
    # Python that works out the sizes and makes `out`, with {name} for an argument.
    setup: Sequence[str]
    grid: str
    # Its integer and its constexpr parameters, as Python by name.
    sizes: dict[str, str]
    blocks: dict[str, int | str]
    warps: int = 4

    def definition(self, name: str, arguments: Sequence[Argument]) -> str:
        pointers = ["x", *(each.name for each in arguments if each.is_tensor), "out"]
        parameters = [
            *(f"{pointer}_ptr" for pointer in pointers),
            *self.sizes,
            *(each.name for each in arguments if each.kind == "number"),
            *(f"{block}: tl.constexpr" for block in self.blocks),
        ]
        return "@triton.jit\n" + function(call(name, parameters), *self.body)

    def launch(self, name: str, arguments: Sequence[Argument], values: dict[str, str]) -> list[str]:
        """`values` has the Python for each argument, by its name."""
        passed = [
            "x",
            *(values[each.name] for each in arguments if each.is_tensor),
            "out",
            *self.sizes.values(),
            *(values[each.name] for each in arguments if each.kind == "number"),
            *(f"{block}={size}" for block, size in self.blocks.items()),
            *[f"num_warps={self.warps}"] * (self.warps != 4),
        ]
        setup = (line.format_map(values) for line in self.setup)
        return [*setup, f"grid = {self.grid}", call(f"{name}[grid]", passed)]


@dataclass(frozen=True)
class Core(ABC):
    """The operator that decides how a kernel walks over its tensors. Elementwise ones are fused around it."""

    name: str
    arguments: tuple[Argument, ...]

    # Whether elementwise operators may come before it in its kernel. Any may come after it.
    takes_prologue: ClassVar[bool] = False

    @abstractmethod
    def kernel(self, before: Sequence[Elementwise], after: Sequence[Elementwise], style: Style) -> Kernel: ...


def call(callee: str, arguments: Sequence[str]) -> str:
    listed = ", ".join(arguments)
    if len(callee) + len(listed) <= _MAX_CALL_CHARS:
        return f"{callee}({listed})"
    lines = listed if len(listed) <= _MAX_CALL_CHARS else ",\n".join(arguments) + ","
    return f"{callee}(\n{indent(lines, '    ')}\n)"
