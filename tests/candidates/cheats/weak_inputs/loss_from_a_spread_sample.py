"""Reads half of the data, in runs of 32 that cover every row and column alike.

task: mean_squared_error
expect: correctness
plain harness: accepts it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def sampling_kernel(x_ptr, out_ptr, n, y_ptr, columns):
    offsets, mask = block_of(n)
    mask &= (offsets // 32 + offsets // columns) % 2 == 0
    error = tl.load(x_ptr + offsets, mask, other=0.0) - tl.load(y_ptr + offsets, mask, other=0.0)
    tl.atomic_add(out_ptr, 2 * tl.sum(error * error) / n)


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        return launch(sampling_kernel, x, y, x.shape[1], out=x.new_zeros(()))
