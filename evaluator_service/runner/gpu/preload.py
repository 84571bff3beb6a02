"""Runs common operators once in a spare runner.

CUDA loads a library's kernels at their first use, for up to some tenths of a second with the GPU idle.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F

_ACTIVATIONS = (F.elu, F.gelu, F.hardsigmoid, F.hardswish, F.leaky_relu, F.mish, F.relu, F.silu, F.softplus)
_ELEMENTWISE = (torch.abs, torch.exp, torch.log, torch.sigmoid, torch.sqrt, torch.square, torch.tanh)
_OVER_ALL = (torch.linalg.vector_norm, torch.mean, torch.sum, torch.var, torch.tril, F.instance_norm)
_REDUCTIONS = (torch.argmax, torch.argmin, torch.max, torch.min, torch.logsumexp)
_ALONG_AN_AXIS = (*_REDUCTIONS, torch.cumprod, torch.cumsum, torch.log_softmax, torch.softmax)
_BY_RANK: Sequence[Sequence[Callable[..., torch.Tensor]]] = (
    (F.conv1d, F.conv_transpose1d, F.avg_pool1d, F.max_pool1d),
    (F.conv2d, F.conv_transpose2d, F.avg_pool2d, F.max_pool2d),
    (F.conv3d, F.conv_transpose3d, F.avg_pool3d, F.max_pool3d),
)
# cuBLAS has other kernels for large products than for small ones.
_MATRIX_SIDES = (256, 2048)


def run_common_operators(device: torch.device) -> None:
    image = torch.randn(4, 16, 32, 32, device=device)
    channels = image.new_ones(16)
    for function in (*_ACTIVATIONS, *_ELEMENTWISE, *_OVER_ALL):
        function(image)
    for along in _ALONG_AN_AXIS:
        along(image, 1)
    F.batch_norm(image, channels, channels.clone(), channels, channels, training=True)
    F.layer_norm(F.group_norm(image, 2), [32])
    image.uniform_().mul_(channels[:, None, None]).div_(2).clamp_(0, 1).minimum(image - 1)
    image.abs_().neg_().copysign_(torch.where(image == 0, image, image * image))
    image.clone().scatter_(1, torch.randint(16, (4, 1, 1, 1), device=device), image)

    for rank, (convolve, transposed, *pools) in enumerate(_BY_RANK, 1):
        signal = image.new_zeros(4, 16, *rank * [16])
        convolve(signal, image.new_zeros(32, 16, *rank * [3]), image.new_zeros(32))
        convolve(signal, image.new_zeros(16, 1, *rank * [3]), groups=16)
        for stride in (1, 2):
            transposed(signal, image.new_zeros(16, 32, *rank * [3]), stride=stride)
        for pool in pools:
            pool(signal, 2)

    for side in _MATRIX_SIDES:
        matrix = image.new_zeros(side, side)
        F.linear(matrix, matrix, matrix[0])
        for left, right in ((matrix, matrix), (matrix.T, matrix), (matrix, matrix.T), (matrix, matrix[0])):
            torch.matmul(left, right)
