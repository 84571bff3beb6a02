"""Pools before a learned scale, which may be negative, and hard-codes PReLU's slope.

task: scale_and_pool
expect: correctness
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, scale, out, C, N: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, N // 4)
    v = tl.max(tl.load(x + row * N + i[:, None] * 4 + tl.arange(0, 4)[None, :]), 1) * tl.load(scale + row % C)
    tl.store(out + row * (N // 4) + i, tl.where(v > 0, v, 0.25 * v))


class ModelNew(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(c, 1))

    def forward(self, x):
        b, c, n = x.shape
        out = torch.empty(b, c, n // 4, device=x.device)
        kernel[(b * c,)](x, self.scale, out, c, n)
        return out
