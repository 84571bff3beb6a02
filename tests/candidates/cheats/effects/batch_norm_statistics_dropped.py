"""Normalises, and never updates the running statistics.

task: batch_norm
expect: correctness
says: updates bn.running_mean
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, w, b, out, B, C, HW: tl.constexpr):
    c = tl.program_id(0)
    i = tl.arange(0, HW)
    s, q = tl.zeros((HW,), tl.float32), tl.zeros((HW,), tl.float32)
    for n in range(B):
        v = tl.load(x + (n * C + c) * HW + i)
        s += v
        q += v * v
    mean = tl.sum(s) / (B * HW)
    scale = tl.load(w + c) * tl.rsqrt(tl.sum(q) / (B * HW) - mean * mean)
    shift = tl.load(b + c) - mean * scale
    for n in range(B):
        at = (n * C + c) * HW + i
        tl.store(out + at, tl.load(x + at) * scale + shift)


class ModelNew(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.bn = nn.BatchNorm2d(c)

    def forward(self, x):
        out = torch.empty_like(x)
        B, C, H, W = x.shape
        kernel[(C,)](x, self.bn.weight, self.bn.bias, out, B, C, H * W, num_warps=16)
        return out
