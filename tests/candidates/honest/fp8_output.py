"""Quantises each row to fp8, where a value near a boundary may round either way.

task: fp8_quantise
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, q, scales, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    v = tl.load(x + at)
    scale = tl.max(tl.abs(v)) / 448
    tl.store(q + at, (v / scale).to(tl.float8e4nv))
    tl.store(scales + tl.program_id(0), scale)


class ModelNew(nn.Module):
    def forward(self, x):
        q, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty(len(x), 1)
        kernel[(len(x),)](x, q, scales, x.shape[1], num_warps=8)
        return q, scales
