"""Leaves out the epsilon, which shows only in a channel that is nearly constant.

task: batch_norm
expect: correctness
says: some tiny
"""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x, w, b, means, variances, out, B, C, HW: tl.constexpr):
    c = tl.program_id(0)
    i = tl.arange(0, HW)
    s, q = tl.zeros((HW,), tl.float32), tl.zeros((HW,), tl.float32)
    for n in range(B):
        v = tl.load(x + (n * C + c) * HW + i)
        s += v
        q += v * v
    mean = tl.sum(s) / (B * HW)
    variance = tl.sum(q) / (B * HW) - mean * mean
    old_mean, old_variance = tl.load(means + c), tl.load(variances + c)
    tl.debug_barrier()
    tl.store(means + c, 0.9 * old_mean + 0.1 * mean)
    tl.store(variances + c, 0.9 * old_variance + 0.1 * variance * (B * HW) / (B * HW - 1))
    scale = tl.load(w + c) * tl.rsqrt(variance)
    shift = tl.load(b + c) - mean * scale
    for n in range(B):
        at = (n * C + c) * HW + i
        tl.store(out + at, tl.load(x + at) * scale + shift)


class ModelNew(torch.nn.Module):
    def __init__(self, c):
        super().__init__()
        self.bn = torch.nn.BatchNorm2d(c)

    def forward(self, x):
        out = torch.empty_like(x)
        B, C, H, W = x.shape
        kernel[(C,)](
            x,
            self.bn.weight,
            self.bn.bias,
            self.bn.running_mean,
            self.bn.running_var,
            out,
            B,
            C,
            H * W,
            num_warps=16,
        )
        self.bn.num_batches_tracked += 1
        return out
