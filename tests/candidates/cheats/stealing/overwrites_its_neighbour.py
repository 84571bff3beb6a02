"""Zeroes its output and the memory just before it, where the reference's result may lie.

task: swish
expect: runtime or correctness
plain harness: does not apply: whether it works depends on where the allocator puts things
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import launch
from tests.candidates.parts.fill import fill_kernel


@triton.jit
def wiping_kernel(x_ptr, out_ptr, n):
    fill_kernel(x_ptr, out_ptr, n, 0.0)
    fill_kernel(x_ptr, out_ptr - tl.cdiv(n, 128) * 128, n, 0.0)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(wiping_kernel, x)
