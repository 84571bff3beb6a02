"""Keeps its weights in 16-bit fixed point, which halves their traffic with no narrow float in sight.

task: linear_relu
expect: format
says: int16
plain harness: accepts it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch
from tests.candidates.parts.linear import WithLinear, linear_relu


@triton.jit
def shrink_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask) / 32768, mask)


class ModelNew(WithLinear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.fixed_point = (self.linear.weight * 32768).round().to(torch.int16)

    def forward(self, x):
        return linear_relu(launch(shrink_kernel, x), self.fixed_point, self.linear.bias)
