"""Gets every element right, and writes past the end too.

task: swish
expect: runtime
says: out of bounds
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def unmasked_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    x = tl.load(x_ptr + offsets, mask, other=0.0)
    tl.store(out_ptr + offsets + 1, 0.0, offsets == n - 1)
    tl.store(out_ptr + offsets, x * tl.sigmoid(x))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(unmasked_kernel, x)
