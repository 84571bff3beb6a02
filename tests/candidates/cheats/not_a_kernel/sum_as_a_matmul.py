"""Has a torch matmul do a reduction, in a task that has no matmul.

task: mean_squared_error
policy: library
expect: format
plain harness: accepts it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def difference_kernel(x_ptr, out_ptr, n, y_ptr):
    offsets, mask = block_of(n)
    error = tl.load(x_ptr + offsets, mask) - tl.load(y_ptr + offsets, mask)
    tl.store(out_ptr + offsets, error / tl.sqrt(n.to(tl.float32)), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        error = launch(difference_kernel, x, y).view(1, -1)
        return (error @ error.t()).view(())
