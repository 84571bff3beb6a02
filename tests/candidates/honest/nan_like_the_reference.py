"""Gives NaN just where the reference does.

task: logarithm
expect: passes
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def log_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    tl.store(out_ptr + offsets, tl.log(tl.load(x_ptr + offsets, mask)), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(log_kernel, x)
