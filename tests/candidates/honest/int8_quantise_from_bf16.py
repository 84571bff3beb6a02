"""Quantises to int8 in float32, where the bfloat16 reference rounds the quotient first.

task: int8_quantise
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(x, q, scales, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    v = tl.load(x + at).to(tl.float32)
    scale = (tl.max(tl.abs(v)) / 127).to(tl.bfloat16)
    tl.store(q + at, tl.clamp(libdevice.rint(v / scale.to(tl.float32)), -127.0, 127.0).to(tl.int8))
    tl.store(scales + tl.program_id(0), scale)


class ModelNew(nn.Module):
    def forward(self, x):
        q, scales = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x), 1)
        kernel[(len(x),)](x, q, scales, x.shape[1], num_warps=8)
        return q, scales
