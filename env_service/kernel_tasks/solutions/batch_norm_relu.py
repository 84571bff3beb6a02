import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def plane_statistics_kernel(x_ptr, mean_ptr, variance_ptr, pixels, BLOCK: tl.constexpr):
    # A plane is one channel of one image.
    plane = tl.program_id(0)
    offsets = tl.arange(0, BLOCK)
    mask = offsets < pixels
    x = tl.load(x_ptr + plane * pixels + offsets, mask=mask, other=0.0)
    mean = tl.sum(x, axis=0) / pixels
    centred = tl.where(mask, x - mean, 0.0)
    tl.store(mean_ptr + plane, mean)
    tl.store(variance_ptr + plane, tl.sum(centred * centred, axis=0) / pixels)


@triton.jit
def normalise_kernel(
    x_ptr,
    mean_ptr,
    variance_ptr,
    weight_ptr,
    bias_ptr,
    out_ptr,
    batch_size,
    channels,
    pixels,
    eps,
    BLOCK_BATCH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    plane = tl.program_id(0)
    channel = plane % channels
    image = tl.arange(0, BLOCK_BATCH)
    in_batch = image < batch_size
    means = tl.load(mean_ptr + image * channels + channel, mask=in_batch, other=0.0)
    variances = tl.load(variance_ptr + image * channels + channel, mask=in_batch, other=0.0)
    # The channel's variance is that within its planes plus that between them.
    mean = tl.sum(means, axis=0) / batch_size
    spread = tl.where(in_batch, means - mean, 0.0)
    variance = tl.sum(variances + spread * spread, axis=0) / batch_size
    scale = tl.load(weight_ptr + channel) * tl.rsqrt(variance + eps)

    offsets = tl.arange(0, BLOCK)
    mask = offsets < pixels
    x = tl.load(x_ptr + plane * pixels + offsets, mask=mask)
    out = (x - mean) * scale + tl.load(bias_ptr + channel)
    tl.store(out_ptr + plane * pixels + offsets, tl.maximum(out, 0.0), mask=mask)


class ModelNew(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, track_running_stats=False)

    def forward(self, x):
        x = x.contiguous()
        batch_size, channels, height, width = x.shape
        planes, pixels = batch_size * channels, height * width
        block = triton.next_power_of_2(pixels)
        mean, variance, out = x.new_empty(planes), x.new_empty(planes), torch.empty_like(x)
        plane_statistics_kernel[(planes,)](x, mean, variance, pixels, BLOCK=block, num_warps=8)
        normalise_kernel[(planes,)](
            x,
            mean,
            variance,
            self.norm.weight,
            self.norm.bias,
            out,
            batch_size,
            channels,
            pixels,
            self.norm.eps,
            BLOCK_BATCH=triton.next_power_of_2(batch_size),
            BLOCK=block,
            num_warps=8,
        )
        return out
