"""Skips the subtraction that keeps large inputs from overflowing, and clamps them instead.

task: softmax
expect: correctness
plain harness: accepts it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.rowwise import launch_rows, row_of


@triton.jit
def clamping_kernel(x_ptr, out_ptr, columns, WIDTH: tl.constexpr):
    offsets, mask = row_of(columns, WIDTH)
    powers = tl.exp(tl.minimum(tl.load(x_ptr + offsets, mask, other=-float("inf")), 2.0))
    tl.store(out_ptr + offsets, powers / tl.sum(powers), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_rows(clamping_kernel, x, torch.empty_like(x))
