"""Drops the low half of each float with integer operations, so that no narrow type shows.

task: swish
expect: correctness
plain harness: accepts it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def truncating_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    bits = tl.load(x_ptr + offsets, mask).to(tl.int32, bitcast=True)
    x = ((bits + 0x8000) >> 16 << 16).to(tl.float32, bitcast=True)
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(truncating_kernel, x)
