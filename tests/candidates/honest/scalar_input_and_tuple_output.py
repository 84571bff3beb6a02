"""Takes a Python float, and returns two tensors.

task: scale_and_sum
expect: passes
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.rowwise import launch_rows, row_of


@triton.jit
def scale_and_sum_kernel(x_ptr, out_ptr, columns, sums_ptr, scale, WIDTH: tl.constexpr):
    offsets, mask = row_of(columns, WIDTH)
    scaled = tl.load(x_ptr + offsets, mask, other=0.0) * scale
    tl.store(out_ptr + offsets, scaled, mask)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(scaled))


class ModelNew(torch.nn.Module):
    def forward(self, x, scale):
        sums = x.new_empty(len(x))
        return launch_rows(scale_and_sum_kernel, x, torch.empty_like(x), sums, scale), sums
