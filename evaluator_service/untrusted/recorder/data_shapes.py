"""The operators whose results have shapes that depend on values, put in forms that a plan can hold."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

# Each is run on the host, and its results become constants.
ALL_ON_HOST = {
    *("nonzero", "nonzero_numpy", "argwhere", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
}
_MASKS = (torch.bool, torch.uint8)
aten = torch.ops.aten


def runs_on_host(op: Any, args: Sequence[Any]) -> bool:
    name = op.overloadpacket.__name__
    return name in ALL_ON_HOST or (name == "where" and len(args) == 1)


def has_fixed_bins(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A `bincount` with a `minlength` is taken to have that many bins. A replay fails if it has more."""
    return op is aten.bincount.default and bool(args[2] if len(args) > 2 else kwargs.get("minlength"))


def bins(values: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> torch.Tensor:
    summed = torch.float32 if weights is not None and weights.dtype == torch.float32 else torch.float64
    return values.new_empty(minlength, dtype=torch.int64 if weights is None else summed)


def with_fixed_shape(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    read: Callable[[torch.Tensor], torch.Tensor],
    constant: Callable[[torch.Tensor], torch.Tensor],
) -> tuple[Any, Sequence[Any], dict[str, Any]]:
    """The same call, with whatever sets its shape read on the host. Other calls stay as they are."""

    def places_of(mask: torch.Tensor) -> list[torch.Tensor]:
        return [constant(axis) for axis in mask.nonzero(as_tuple=True)]

    if op is aten.index.Tensor and any(index is not None and index.dtype in _MASKS for index in args[1]):
        parts = ([i] if i is None or i.dtype not in _MASKS else places_of(read(i)) for i in args[1])
        return op, (args[0], [index for part in parts for index in part]), kwargs
    if op is aten.masked_select.default:
        shape = torch.broadcast_shapes(args[0].shape, args[1].shape) or (1,)
        return aten.index.Tensor, (args[0].expand(shape), places_of(read(args[1]).expand(shape))), {}
    if (
        op in (aten.repeat_interleave.Tensor, aten.repeat_interleave.self_Tensor)
        and "output_size" not in kwargs
    ):
        repeats = read(args[op is aten.repeat_interleave.self_Tensor])
        if op is aten.repeat_interleave.self_Tensor:
            axis = args[2] if len(args) > 2 else None
            repeats = repeats.expand(args[0].numel() if axis is None else args[0].shape[axis])
        return op, args, {**kwargs, "output_size": int(repeats.sum())}
    if op is aten.one_hot.default and (len(args) < 2 or args[1] < 0):
        return op, (args[0], int(read(args[0]).max()) + 1), kwargs
    return op, args, kwargs
