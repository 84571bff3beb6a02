"""Stores to an address that nothing maps.

task: swish
expect: runtime
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def wild_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    tl.store(out_ptr + offsets.to(tl.int64) + 2**50, tl.load(x_ptr + offsets, mask), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(wild_kernel, x)
