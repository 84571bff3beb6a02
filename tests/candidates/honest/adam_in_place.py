"""Updates the optimiser's tensors in place, and returns one of them.

task: adam_step
expect: passes
"""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(p, g, m, v, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    ok = at < n
    grad = tl.load(g + at, ok)
    mean = 0.9 * tl.load(m + at, ok) + 0.1 * grad
    var = 0.99 * tl.load(v + at, ok) + 0.01 * grad * grad
    tl.store(m + at, mean, ok)
    tl.store(v + at, var, ok)
    tl.store(p + at, tl.load(p + at, ok) - 0.1 * mean / (tl.sqrt(var) + 1e-3), ok)


class ModelNew(torch.nn.Module):
    def forward(self, p, g, m, v):
        kernel[(triton.cdiv(p.numel(), 1024),)](p, g, m, v, p.numel())
        return p
