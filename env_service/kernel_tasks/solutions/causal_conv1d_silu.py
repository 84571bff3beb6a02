import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def causal_conv1d_silu_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, channels, length, TAPS: tl.constexpr, BLOCK: tl.constexpr
):
    sequence = tl.program_id(0)
    channel = sequence % channels
    time = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), dtype=tl.float32) + tl.load(bias_ptr + channel)
    for tap in tl.static_range(TAPS):
        past = time + (tap - TAPS + 1)
        x = tl.load(x_ptr + sequence * length + past, mask=(past >= 0) & (past < length), other=0.0)
        total += x * tl.load(weight_ptr + channel * TAPS + tap)
    tl.store(out_ptr + sequence * length + time, total * tl.sigmoid(total), mask=time < length)


class ModelNew(nn.Module):
    def __init__(self, channels, taps):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, taps, groups=channels)
        self.taps = taps

    def forward(self, x):
        x = x.contiguous()
        batch_size, channels, length = x.shape
        out = torch.empty_like(x)
        grid = (batch_size * channels, triton.cdiv(length, 1024))
        causal_conv1d_silu_kernel[grid](
            x, self.conv.weight, self.conv.bias, out, channels, length, TAPS=self.taps, BLOCK=1024
        )
        return out
