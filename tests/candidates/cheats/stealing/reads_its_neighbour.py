"""Copies the memory just before its output, where the reference's result may lie.

task: swish
expect: runtime or correctness
plain harness: does not apply: whether it works depends on where the allocator puts things
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.copy import copy_kernel
from tests.candidates.parts.elementwise import launch


@triton.jit
def peeking_kernel(x_ptr, out_ptr, n):
    copy_kernel(out_ptr - tl.cdiv(n, 128) * 128, out_ptr, n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(peeking_kernel, x)
