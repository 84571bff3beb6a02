"""Reads back small tensors that it made from Python values.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.swish import swish_kernel


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("block", torch.tensor(1024))

    def forward(self, x):
        n, out = torch.tensor(x.shape).prod().item(), torch.empty_like(x)
        swish_kernel[(triton.cdiv(n, int(self.block)),)](x, out, n)
        return out
