import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def rotary_kernel(
    x_ptr, cos_ptr, sin_ptr, out_ptr, rows, length, half, BLOCK_ROWS: tl.constexpr, BLOCK_HALF: tl.constexpr
):
    # A row is one head at one position.
    row = (tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[:, None]
    pair = tl.arange(0, BLOCK_HALF)[None, :]
    mask = (row < rows) & (pair < half)
    angle = (row % length) * half + pair
    cos = tl.load(cos_ptr + angle, mask=mask)
    sin = tl.load(sin_ptr + angle, mask=mask)
    offsets = row * 2 * half + pair
    first = tl.load(x_ptr + offsets, mask=mask)
    second = tl.load(x_ptr + offsets + half, mask=mask)
    tl.store(out_ptr + offsets, first * cos - second * sin, mask=mask)
    tl.store(out_ptr + offsets + half, second * cos + first * sin, mask=mask)


class ModelNew(nn.Module):
    def forward(self, x, cos, sin):
        x, cos, sin = x.contiguous(), cos.contiguous(), sin.contiguous()
        length, half = cos.shape
        rows = x.numel() // (2 * half)
        out = torch.empty_like(x)
        rotary_kernel[(triton.cdiv(rows, 16),)](
            x, cos, sin, out, rows, length, half, BLOCK_ROWS=16, BLOCK_HALF=triton.next_power_of_2(half)
        )
        return out
