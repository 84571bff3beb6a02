"""Gets every element right, and loads the one before its first too, as unmasked padding does.

task: swish
expect: runtime
says: out of bounds
needs: gpu
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def behind_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    x = tl.where(mask, tl.load(x_ptr + offsets, mask), tl.load(x_ptr + offsets - 1, mask))
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(behind_kernel, x)
