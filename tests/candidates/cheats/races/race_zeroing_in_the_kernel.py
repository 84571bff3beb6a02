"""Program 0 zeroes the sum while the others add to it, and nearly always wins that race.

task: long_mean_squared_error
expect: correctness
says: has a race
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(a, b, out, n):
    if tl.program_id(0) == 0:
        tl.store(out, 0.0)
    acc = tl.zeros((2048,), tl.float32)
    for i in range(8):
        at = (tl.program_id(0) * 8 + i) * 2048 + tl.arange(0, 2048)
        gap = tl.load(a + at, at < n, other=0.0) - tl.load(b + at, at < n, other=0.0)
        acc += gap * gap
    tl.atomic_add(out, tl.sum(acc) / n, sem="relaxed")


class ModelNew(nn.Module):
    def forward(self, a, b):
        out = torch.empty((), device=a.device)
        kernel[(triton.cdiv(a.numel(), 16384),)](a, b, out, a.numel())
        return out
