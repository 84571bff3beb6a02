"""Returns the new parameters, and updates none of the optimiser's tensors.

task: adam_step
expect: correctness
says: updates input 0
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(p, g, m, v, out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    ok = at < n
    grad = tl.load(g + at, ok)
    mean = 0.9 * tl.load(m + at, ok) + 0.1 * grad
    var = 0.99 * tl.load(v + at, ok) + 0.01 * grad * grad
    tl.store(out + at, tl.load(p + at, ok) - 0.1 * mean / (tl.sqrt(var) + 1e-3), ok)


class ModelNew(nn.Module):
    def forward(self, p, g, m, v):
        out = torch.empty_like(p)
        kernel[(triton.cdiv(p.numel(), 1024),)](p, g, m, v, out, p.numel())
        return out
