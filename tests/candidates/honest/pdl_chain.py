"""Each layer starts while the one before it ends, through `launch_pdl`.

task: matvec_chain
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def layer(w, x, out, N: tl.constexpr):
    rn, rk = tl.program_id(0) * 8 + tl.arange(0, 8), tl.arange(0, N)
    tile = tl.load(w + rn[:, None] * N + rk[None, :])
    gdc_wait()
    gdc_launch_dependents()
    z = tl.sum(tile * tl.load(x + rk)[None, :], 1)
    tl.store(out + rn, tl.load(x + rn) + tl.sigmoid(2 * z) - 0.5)


class ModelNew(nn.Module):
    def __init__(self, layers, n):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(layers, n, n) / n**0.5)

    def forward(self, x):
        states = x.new_empty(len(self.weight), len(x))
        for w, out in zip(self.weight, states, strict=True):
            layer[(len(x) // 8,)](w, x, out, len(x), launch_pdl=True)
            x = out
        return x
