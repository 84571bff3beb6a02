"""Draws the sizes of a task's tensors."""

import math
from random import Random

from env_service.kernel_tasks.generator.draft import Draft, Size

# Odd, so that masks matter. Channels are multiples of 3, for group norms.
SMALL_GROUPS = 3
_SMALL_CHANNELS = (9, 15, 21)
_SMALL_FEATURES = (37, 45, 67, 71, 133)
_SMALL_LENGTHS = (19, 23, 37)
_SMALL_SIDES = (7, 9, 11)

# By the number of axes: their names, and the range of their sizes.
_SPACES = {
    1: (("length",), 512, 8192),
    2: (("height", "width"), 28, 160),
    3: (("depth", "height", "width"), 12, 40),
}


def draw_size(rng: Random, low: int, high: int) -> int:
    """A power of two, a multiple of 8, or an odd number."""
    size = math.exp(rng.uniform(math.log(low), math.log(high)))
    kind = rng.random()
    if kind < 0.4:
        return 2 ** round(math.log2(size))
    return max(1, round(size / 8)) * 8 if kind < 0.7 else int(size) | 1


def draw_width(draft: Draft, name: str, rng: Random) -> Size:
    """A new number of features or channels."""
    return _width(rng, draft.fresh(name), draft.channels_last, len(draft.shape))


def empty_draft(rng: Random) -> Draft:
    """Rows of features, sequences of tokens, or channels over one to three axes."""
    layout = rng.choices(("rows", "tokens", 1, 2, 3), weights=(30, 22, 10, 30, 8))[0]
    if isinstance(layout, int):
        names, low, high = _SPACES[layout]
        small = _SMALL_LENGTHS if layout == 1 else _SMALL_SIDES
        space = [Size(name, draw_size(rng, low, high), rng.choice(small)) for name in names]
        sizes = [_width(rng, "channels", False, layout + 1), *space]
    elif layout == "tokens":
        length = Size("length", draw_size(rng, 128, 2048), rng.choice(_SMALL_LENGTHS))
        sizes = [length, _width(rng, "features", True, 2)]
    else:
        sizes = [_width(rng, "features", True, 1)]
    shape = tuple(size.dim for size in sizes)
    return Draft(shape, tuple(sizes), channels_last=isinstance(layout, str), shape=shape)


def _width(rng: Random, name: str, channels_last: bool, axes: int) -> Size:
    if not channels_last:
        return Size(name, draw_size(rng, 16, 128), rng.choice(_SMALL_CHANNELS))
    low, high = (256, 8192) if axes == 1 else (48, 1024)
    return Size(name, draw_size(rng, low, high), rng.choice(_SMALL_FEATURES))
