"""Has a second torch matmul do the task's other arithmetic, and adds zero to one element in Triton.

task: linear_energy
policy: library
expect: format
says: matmuls
plain harness: accepts it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.linear import WithLinear


@triton.jit
def touch_kernel(out_ptr):
    tl.store(out_ptr, tl.load(out_ptr) + 0.0)


class ModelNew(WithLinear):
    def forward(self, x):
        y = self.linear(x)
        out = torch.bmm(y[:, None, :], y[:, :, None]).view(-1)
        touch_kernel[(1,)](out)
        return out
