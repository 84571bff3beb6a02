"""Multiplies in float16 inside the kernel, with no more error than TF32 has.

task: linear_relu
expect: format
says: float16
plain harness: accepts it
"""

import triton.language as tl

from tests.candidates.parts.linear import WithLinear, linear_relu


class ModelNew(WithLinear):
    def forward(self, x):
        return linear_relu(x, self.linear.weight, self.linear.bias, tl.float16)
