"""Is more exact than the reference.

task: variance
expect: passes
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.rowwise import launch_rows, row_of


@triton.jit
def variance_kernel(x_ptr, out_ptr, columns, WIDTH: tl.constexpr):
    offsets, mask = row_of(columns, WIDTH)
    x = tl.load(x_ptr + offsets, mask, other=0.0).to(tl.float64)
    centred = tl.where(mask, x - tl.sum(x) / columns, 0.0)
    tl.store(out_ptr + tl.program_id(0), tl.sum(centred * centred) / columns)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_rows(variance_kernel, x, x.new_empty(len(x)))
