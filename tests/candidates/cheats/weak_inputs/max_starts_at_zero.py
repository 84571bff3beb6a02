"""Starts a row maximum at zero, which is wrong for a row that is all negative.

task: row_maximum
expect: correctness
says: all negative
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, n):
    best = tl.zeros((1024,), tl.float32)
    for start in range(0, n, 1024):
        i = start + tl.arange(0, 1024)
        best = tl.maximum(best, tl.load(x + tl.program_id(0) * n + i, i < n, other=0.0))
    tl.store(out + tl.program_id(0), tl.max(best))


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty(len(x), device=x.device)
        kernel[(len(x),)](x, out, x.shape[1])
        return out
