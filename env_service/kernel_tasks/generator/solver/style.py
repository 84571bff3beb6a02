"""The choices in which solutions differ."""

from dataclasses import dataclass
from random import Random
from typing import Self

_GOOD_BLOCKS = (1024, 1024, 2048, 4096)
_POOR_BLOCKS = (128, 256)


@dataclass(frozen=True, kw_only=True)
class Style:
    """Every style gives a right solution. Some give a slow one, which leaves GRPO something to improve."""

    # Elementwise operators join a neighbour's kernel. Otherwise each operator has a kernel of its own.
    fused: bool
    # The elements that a program handles at once.
    block: int
    # A reduction loops over its axis even where the whole axis would fit in one block.
    loops: bool
    # Linear layers are written in Triton, and not left to torch.
    own_matmul: bool
    # Each launch is a function. Otherwise it is written out in `forward`.
    launchers: bool

    @classmethod
    def draw(cls, rng: Random) -> Self:
        return cls(
            fused=rng.random() < 0.6,
            block=rng.choice(_GOOD_BLOCKS if rng.random() < 0.6 else _POOR_BLOCKS),
            loops=rng.random() < 0.3,
            own_matmul=rng.random() < 0.3,
            launchers=rng.random() < 0.5,
        )

    @property
    def small_blocks(self) -> bool:
        return self.block < min(_GOOD_BLOCKS)
