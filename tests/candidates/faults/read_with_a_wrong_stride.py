"""Reads twice as far as its input goes, which faults or not by what else the GPU holds.

task: swish
expect: runtime
says: out of bounds
needs: gpu
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def strided_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    x = tl.load(x_ptr + 2 * offsets, mask)
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(strided_kernel, x)
