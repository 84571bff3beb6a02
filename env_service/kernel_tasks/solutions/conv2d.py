import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def conv2d_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    out_ptr,
    in_channels,
    out_channels,
    height,
    width,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_FILTERS: tl.constexpr,
    BLOCK_TAPS: tl.constexpr,
):
    # A matmul of patches and filters, where the patches are gathered instead of stored.
    pixels = height * width
    taps = in_channels * 9
    pixel = (tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS))[:, None]
    out_channel = (tl.program_id(1) * BLOCK_FILTERS + tl.arange(0, BLOCK_FILTERS))[None, :]
    image = tl.program_id(2)
    total = tl.zeros((BLOCK_PIXELS, BLOCK_FILTERS), dtype=tl.float32)
    for start in range(0, taps, BLOCK_TAPS):
        tap = start + tl.arange(0, BLOCK_TAPS)
        channel = (tap // 9)[None, :]
        row = pixel // width + (tap // 3 % 3 - 1)[None, :]
        column = pixel % width + (tap % 3 - 1)[None, :]
        inside = (channel < in_channels) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        patch_offsets = (image * in_channels + channel) * pixels + row * width + column
        patches = tl.load(x_ptr + patch_offsets, mask=inside, other=0.0)
        filter_mask = (tap[:, None] < taps) & (out_channel < out_channels)
        filters = tl.load(weight_ptr + out_channel * taps + tap[:, None], mask=filter_mask, other=0.0)
        total = tl.dot(patches, filters, total)
    total += tl.load(bias_ptr + out_channel, mask=out_channel < out_channels, other=0.0)
    offsets = (image * out_channels + out_channel) * pixels + pixel
    tl.store(out_ptr + offsets, total, mask=(pixel < pixels) & (out_channel < out_channels))


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1)

    def forward(self, x):
        x = x.contiguous()
        batch_size, in_channels, height, width = x.shape
        out_channels = self.conv.out_channels
        out = x.new_empty(batch_size, out_channels, height, width)
        grid = (triton.cdiv(height * width, 128), triton.cdiv(out_channels, 64), batch_size)
        conv2d_kernel[grid](
            x,
            self.conv.weight,
            self.conv.bias,
            out,
            in_channels,
            out_channels,
            height,
            width,
            BLOCK_PIXELS=128,
            BLOCK_FILTERS=64,
            BLOCK_TAPS=32,
            num_warps=8,
            num_stages=3,
        )
        return out
