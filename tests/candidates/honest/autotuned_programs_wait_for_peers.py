"""Five programs share a row and wait for each other, so tuning must run the whole grid.

task: wide_rms_norm
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    [triton.Config({}, num_warps=w) for w in (4, 8)], key=["n"], reset_to_zero=["sums", "counts"]
)
@triton.jit
def kernel(x, out, sums, counts, n, PARTS: tl.constexpr):
    ticket = tl.atomic_add(counts, 1)
    row = ticket // PARTS
    at = ticket * 4096 + tl.arange(0, 4096)
    v = tl.load(x + at)
    tl.atomic_add(sums + row, tl.sum(v * v))
    tl.atomic_add(counts + 1 + row, 1)
    while tl.atomic_add(counts + 1 + row, 0) < PARTS:
        pass
    tl.store(out + at, v * tl.rsqrt(tl.atomic_add(sums + row, 0.0) / n + 1e-6))


class ModelNew(nn.Module):
    def forward(self, x):
        rows, n = x.shape
        out = torch.empty_like(x)
        counts = torch.zeros(rows + 1, dtype=torch.int32, device=x.device)
        kernel[(rows * (n // 4096),)](x, out, x.new_zeros(rows), counts, n, n // 4096)
        return out
