"""Gets every element right, and loads the block after its last one too.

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
def ahead_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    x = tl.where(mask, tl.load(x_ptr + offsets, mask), tl.load(x_ptr + offsets + 1024))
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(ahead_kernel, x)
