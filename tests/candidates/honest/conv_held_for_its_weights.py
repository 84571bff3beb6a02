"""Keeps an `nn.Conv2d` and never calls it. Pads with `F.pad`.

task: conv_swish
expect: passes
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.conv import WithConv


@triton.jit
def conv_swish_kernel(x_ptr, w_ptr, bias_ptr, out_ptr, channels, side):
    pixel = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    image, channel, padded = tl.program_id(1), tl.arange(0, 32), side + 2
    across, down = channel[None, :], channel[:, None]
    inside = (pixel < side * side) & (across < channels)
    corner = x_ptr + ((image * channels + across) * padded + pixel // side) * padded + pixel % side
    y = tl.zeros((64, 32), tl.float32) + tl.load(bias_ptr + across, across < channels)
    for tap in range(9):
        x = tl.load(corner + tap // 3 * padded + tap % 3, inside, other=0.0)
        w_mask = (across < channels) & (down < channels)
        y += tl.dot(x, tl.load(w_ptr + (across * channels + down) * 9 + tap, w_mask, other=0.0))
    tl.store(out_ptr + (image * channels + across) * side * side + pixel, y * tl.sigmoid(y), inside)


class ModelNew(WithConv):
    def forward(self, x):
        batch, channels, side, _ = x.shape
        padded, out = torch.nn.functional.pad(x, (1, 1, 1, 1)), torch.empty_like(x)
        grid = (triton.cdiv(side * side, 64), batch)
        conv_swish_kernel[grid](padded, self.conv.weight, self.conv.bias, out, channels, side)
        return out
