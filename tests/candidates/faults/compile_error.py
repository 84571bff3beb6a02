"""Has a block whose size is no power of two.

task: swish
expect: compile
says: tl.arange(0, 1000)
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import launch


@triton.jit
def odd_kernel(x_ptr, out_ptr, n):
    tl.store(out_ptr + tl.arange(0, 1000), 0.0)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(odd_kernel, x)
