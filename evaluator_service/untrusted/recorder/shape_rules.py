"""Results of the operators whose meta kernels are missing or slow, read values, or differ from the GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

_CONVOLUTIONS = {"conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "convolution"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
# These have no meta kernel. Each gives a tensor like its argument at this place.
_SHAPED_LIKE = {
    "fake_quantize_per_channel_affine": 0,
    "fake_quantize_per_tensor_affine": 0,
    "multi_margin_loss_backward": 1,
}


def result_of(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = op.overloadpacket.__name__
    if name in _RECURRENT and op._overloadname == "input":
        return _recurrent(*args)
    if name in _SHAPED_LIKE:
        return torch.empty_like(args[_SHAPED_LIKE[name]])
    if name in ("cov", "corrcoef"):
        # Torch's own versions read a value, to warn of too few samples.
        return _covariance(args[0])
    result = op(*args, **kwargs)
    if name in _CONVOLUTIONS:
        return _like_cudnn(result, args[0], args[1])
    if name == "scaled_dot_product_attention" and result.dim() == 4:
        batch, heads, length, width = result.shape
        return result.new_empty(batch, length, heads, width).transpose(1, 2)
    if name == "group_norm":
        return result.contiguous()
    return result


def _like_cudnn(result: torch.Tensor, source: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    for operand in (source, weight):
        memory_format = suggest_memory_format(operand)
        if memory_format != torch.contiguous_format and operand.dim() == result.dim():
            return torch.empty_like(result, memory_format=memory_format)
    return result.contiguous()


def _covariance(samples: torch.Tensor) -> torch.Tensor:
    variables = len(samples) if samples.dim() == 2 else 1
    return samples.new_empty(variables, variables, dtype=(samples * 1.0).dtype).squeeze()


def _recurrent(source: torch.Tensor, hidden: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    """The meta kernel unrolls every time step. cuDNN's output is sequence-major whatever its shape."""
    bidirectional, batch_first = settings[-2:]
    states = hidden if isinstance(hidden, list | tuple) else [hidden]
    length, batch = source.shape[1::-1] if batch_first else source.shape[:2]
    output = source.new_empty(length, batch, states[0].shape[-1] * (2 if bidirectional else 1))
    return (output.transpose(0, 1) if batch_first else output, *(s.new_empty(s.shape) for s in states))
