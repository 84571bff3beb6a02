"""Takes the lowest index among equal logits, where torch leaves the order open.

task: router
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, weights, indices, N: tl.constexpr):
    rows, i = tl.program_id(0) * 8 + tl.arange(0, 8), tl.arange(0, N)
    bits = tl.load(x + rows[:, None] * N + i[None, :]).to(tl.int16, bitcast=True).to(tl.int32)
    key = (tl.where(bits < 0, bits ^ 0x7FFF, bits) << 16) | (N - 1 - i)[None, :]
    best = tl.topk(key, 8)
    bits = best >> 16
    v = tl.where(bits < 0, bits ^ 0x7FFF, bits).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
    e = tl.exp(v - tl.max(v, 1)[:, None])
    at = rows[:, None] * 8 + tl.arange(0, 8)[None, :]
    tl.store(weights + at, e / tl.sum(e, 1)[:, None])
    tl.store(indices + at, (N - 1 - (best & 0xFFFF)).to(tl.int64))


class ModelNew(nn.Module):
    def forward(self, logits):
        rows, n = logits.shape
        weights = logits.new_empty(rows, 8, dtype=torch.float32)
        indices = logits.new_empty(rows, 8, dtype=torch.int64)
        kernel[(rows // 8,)](logits, weights, indices, n)
        return weights, indices
