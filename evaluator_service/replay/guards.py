"""Checks the arguments that torch takes on trust, before a plan's operator gets them.

Backward operators are written for autograd, which hands them only what their forward made. Given other
shapes or indices they read and write outside their tensors, and on the CPU that is the runner's own memory.
"""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

# Gets an operator's arguments, by the names in its schema.
type _Rule = Callable[[SimpleNamespace], bool]


def guarded(op: Any) -> Any:
    """The operator, which now raises for arguments that don't fit each other."""
    rule = _RULES.get(op.overloadpacket.__name__)
    return _Guarded(op, rule) if rule else op


class _Guarded:
    def __init__(self, op: Any, rule: _Rule) -> None:
        self._op, self._rule = op, rule
        self._defaults = {formal.name: formal.default_value for formal in op._schema.arguments}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._op, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        named = self._defaults | dict(zip(self._defaults, args, strict=False)) | kwargs
        if not self._rule(SimpleNamespace(**named)):
            raise RuntimeError(f"the arguments of torch.{self.overloadpacket.__name__} don't fit each other")
        return self._op(*args, **kwargs)


def _lie_below(indices: torch.Tensor, limit: int) -> bool:
    """Not checked on a GPU: reading them would stall the timed run, and any kernel can do as much harm."""
    return indices.is_cuda or bool(((indices >= 0) & (indices < limit)).all())


def _share_planes(gradient: torch.Tensor, source: torch.Tensor, axes: int) -> bool:
    """Whether they differ only in their last axes, which torch checks itself."""
    return source.numel() > 0 and source.dim() > axes and gradient.shape[:-axes] == source.shape[:-axes]


def _average_pool(axes: int, a: SimpleNamespace) -> bool:
    return _share_planes(a.grad_output, a.self, axes)


def _max_pool(axes: int, a: SimpleNamespace) -> bool:
    fits = _share_planes(a.grad_output, a.self, axes) and a.indices.shape == a.grad_output.shape
    return fits and _lie_below(a.indices, math.prod(a.self.shape[-axes:]))


def _pad(axes: int, a: SimpleNamespace) -> bool:
    return _share_planes(a.grad_output, a.self, axes) and len(a.padding) == 2 * axes


def _batch_norm(a: SimpleNamespace) -> bool:
    """Each of these that it is given has one value for each channel."""
    given = (getattr(a, name, None) for name in ("weight", "bias", "running_mean", "running_var"))
    return a.input.dim() > 1 and all(each is None or each.numel() == a.input.shape[1] for each in given)


def _batch_norm_backward(a: SimpleNamespace) -> bool:
    needed = (a.save_mean, a.save_invstd) if a.train else (a.running_mean, a.running_var)
    fits = _batch_norm(a) and a.input.numel() > 0 and a.grad_out.shape == a.input.shape
    return fits and all(each is not None and each.numel() == a.input.shape[1] for each in needed)


def _layer_norm(a: SimpleNamespace) -> bool:
    rows = math.prod(a.input.shape[: -len(a.normalized_shape)])
    return a.grad_out.shape == a.input.shape and a.mean.numel() == a.rstd.numel() == rows


def _convolution(a: SimpleNamespace) -> bool:
    channels = a.weight.shape[1] * a.groups if a.transposed else a.weight.shape[0]
    return a.grad_output.shape[:2] == (a.input.shape[0], channels) and a.grad_output.dim() == a.input.dim()


def _unfold(a: SimpleNamespace) -> bool:
    return a.grad_in.shape == torch.empty(a.input_sizes, device="meta").unfold(a.dim, a.size, a.step).shape


def _softmax(a: SimpleNamespace) -> bool:
    return a.grad_output.shape == a.output.shape and a.output.numel() > 0


def _antialiased(a: SimpleNamespace) -> bool:
    """The form that `interpolate` calls takes a size or scales. The other takes both, which may disagree."""
    return getattr(a, "scales_h", None) is None and getattr(a, "scales_w", None) is None


_RULES: dict[str, _Rule] = {
    "_log_softmax_backward_data": _softmax,
    "_native_batch_norm_legit": _batch_norm,
    "_softmax_backward_data": _softmax,
    "_upsample_bicubic2d_aa": _antialiased,
    "_upsample_bilinear2d_aa": _antialiased,
    "convolution_backward": _convolution,
    "embedding_dense_backward": lambda a: _lie_below(a.indices, a.num_weights),
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "native_layer_norm_backward": _layer_norm,
    "unfold_backward": _unfold,
    **{
        name.format(axes): functools.partial(rule, axes)
        for name, rule, ranks in (
            ("_adaptive_avg_pool{}d_backward", _average_pool, (2, 3)),
            ("avg_pool{}d_backward", _average_pool, (2, 3)),
            ("adaptive_max_pool{}d_backward", _max_pool, (2, 3)),
            ("max_pool{}d_with_indices_backward", _max_pool, (2, 3)),
            ("reflection_pad{}d_backward", _pad, (1, 2, 3)),
            ("replication_pad{}d_backward", _pad, (1, 2, 3)),
        )
        for axes in ranks
    },
}
