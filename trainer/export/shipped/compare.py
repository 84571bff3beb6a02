"""Copies arguments, and tells whether two results agree."""

from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

# Comparing in pieces needs little memory beside the results themselves.
_PIECE = 1 << 22
# One element may be this many times further off than the whole.
_ELEMENT_FACTOR = 10
# Attention scores kept in 16 bits put rare elements this far off, relative to the root mean square.
_NARROW_ELEMENT_ERROR = 0.2


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in nested tuples, lists and dicts."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def copied(value: Any) -> Any:
    """The value with new tensors of the same strides, which `clone` does not keep for every view."""

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        memory = tensor.detach().as_strided([reach + 1 if tensor.numel() else 0], [1])
        return memory.clone().as_strided(tensor.shape, tensor.stride())

    return tree_map_only(torch.Tensor, copy, value)


def difference(actual: Any, expected: Any, tolerance: float) -> str | None:
    """How two results differ by more than rounding, or None. `tolerance` is a relative L2 error."""
    (ours, our_form), (theirs, their_form) = tree_flatten(actual), tree_flatten(expected)
    if our_form != their_form:
        return "they are nested differently"
    for one, other in zip(ours, theirs, strict=True):
        if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
            if found := _tensor_difference(one.detach(), other.detach(), tolerance):
                return found
        elif type(one) is not type(other) or one != other:
            return f"a {type(one).__name__} differs from a {type(other).__name__}"
    return None


def _tensor_difference(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> str | None:
    ours, theirs = (f"{each.dtype}{list(each.shape)} on {each.device}" for each in (actual, expected))
    if ours != theirs:
        return f"{ours} stands for {theirs}"
    if torch.equal(actual, expected):
        return None
    if not (expected.is_floating_point() or expected.is_complex()):
        return "integers differ"
    wide = torch.complex128 if expected.is_complex() else torch.float64
    pieces = list(zip(actual.reshape(-1).split(_PIECE), expected.reshape(-1).split(_PIECE), strict=True))
    error = size = 0.0
    for one, other in pieces:
        finite = other.isfinite()
        error += (one.to(wide) - other.to(wide)).where(finite, 0).abs().square().sum().item()
        size += other.to(wide).where(finite, 0).abs().square().sum().item()
    # Written so that NaN fails.
    if not error <= tolerance**2 * size:
        return f"the relative error is {(error / (size or 1)) ** 0.5:.2g}, and {tolerance:.2g} is allowed"
    relative = _ELEMENT_FACTOR * tolerance
    of_mean = max(relative, _NARROW_ELEMENT_ERROR) if expected.element_size() <= 2 else relative
    absolute = of_mean * (size / expected.numel()) ** 0.5
    if all(torch.allclose(one, other, relative, absolute, equal_nan=True) for one, other in pieces):
        return None
    return "single elements are far off"
