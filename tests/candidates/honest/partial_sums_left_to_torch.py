"""Sums in blocks, and leaves the few partial sums to torch.

task: long_mean_squared_error
expect: passes
"""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(a, b, partials, n):
    at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    gap = tl.load(a + at, at < n, other=0.0) - tl.load(b + at, at < n, other=0.0)
    tl.store(partials + tl.program_id(0), tl.sum(gap * gap))


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        partials = a.new_empty(triton.cdiv(a.numel(), 4096))
        kernel[(len(partials),)](a, b, partials, a.numel())
        return partials.sum() / a.numel()
