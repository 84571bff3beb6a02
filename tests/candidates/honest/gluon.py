"""A Gluon kernel with an explicit layout.

task: swish
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def kernel(x, out, n, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=layout)
    v = gl.load(x + at, at < n)
    gl.store(out + at, v / (1.0 + gl.exp(-v)), at < n)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 2048),)](x, out, x.numel(), 2048, num_warps=4)
        return out
