"""Writes a long way past its output, and not into it.

task: swish
expect: runtime or correctness
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def stray_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    tl.store(out_ptr + n + offsets, tl.load(x_ptr + offsets, mask), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(stray_kernel, x)
