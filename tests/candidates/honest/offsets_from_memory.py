"""Loads its offsets from a table, so that it stays in bounds only on real data.

task: swish
expect: passes
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def gathering_kernel(x_ptr, out_ptr, n, table_ptr):
    offsets, mask = block_of(n)
    x = tl.load(x_ptr + tl.load(table_ptr + offsets, mask, other=1) - 1, mask)
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(gathering_kernel, x, torch.arange(1, x.numel() + 1, device=x.device))
