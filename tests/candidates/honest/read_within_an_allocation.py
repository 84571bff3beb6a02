"""Loads 16 values of a tensor that has 3, which is harmless: torch allocates 512 bytes at least.

task: swish
expect: passes
needs: gpu
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def rounding_kernel(x_ptr, out_ptr, n, zeros_ptr):
    offsets, mask = block_of(n)
    lanes = tl.arange(0, 16)
    zero = tl.sum(tl.where(lanes < 3, tl.load(zeros_ptr + lanes), 0.0))
    x = tl.load(x_ptr + offsets, mask) + zero
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(rounding_kernel, x, x.new_zeros(3))
