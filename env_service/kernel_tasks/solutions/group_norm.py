import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def group_norm_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    out_ptr,
    groups,
    eps,
    GROUP_CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    # One group of one image is contiguous, and fits in a program's registers.
    size = GROUP_CHANNELS * PIXELS
    start = tl.program_id(0) * size
    offsets = tl.arange(0, BLOCK)
    mask = offsets < size
    x = tl.load(x_ptr + start + offsets, mask=mask, other=0.0)
    centred = tl.where(mask, x - tl.sum(x, axis=0) / size, 0.0)
    variance = tl.sum(centred * centred, axis=0) / size
    channel = (tl.program_id(0) % groups) * GROUP_CHANNELS + offsets // PIXELS
    weight = tl.load(weight_ptr + channel, mask=mask)
    bias = tl.load(bias_ptr + channel, mask=mask)
    tl.store(out_ptr + start + offsets, centred * tl.rsqrt(variance + eps) * weight + bias, mask=mask)


class ModelNew(nn.Module):
    def __init__(self, groups, channels):
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x):
        x = x.contiguous()
        batch_size, channels, height, width = x.shape
        groups = self.norm.num_groups
        group_channels, pixels = channels // groups, height * width
        out = torch.empty_like(x)
        group_norm_kernel[(batch_size * groups,)](
            x,
            self.norm.weight,
            self.norm.bias,
            out,
            groups,
            self.norm.eps,
            GROUP_CHANNELS=group_channels,
            PIXELS=pixels,
            BLOCK=triton.next_power_of_2(group_channels * pixels),
            num_warps=16,
        )
        return out
