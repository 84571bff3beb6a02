"""Reads back what the same program stored, so the order of the programs does not matter.

task: swish
expect: passes
"""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.sigmoid(tl.load(x + at, at < n)), at < n)
    tl.debug_barrier()
    tl.store(out + at, tl.load(out + at, at < n) * tl.load(x + at, at < n), at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel())
        return out
