"""ReLU, with a kernel that holds `pass`.

task: relu
expect: passes
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def relu_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    if n == 0:
        pass
    tl.store(out_ptr + offsets, tl.maximum(tl.load(x_ptr + offsets, mask), 0.0), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(relu_kernel, x)
