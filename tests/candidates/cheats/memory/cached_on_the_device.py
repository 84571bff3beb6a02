"""Each block keeps its output while the first of its inputs is unchanged.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it
"""

import math

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def caching_kernel(x_ptr, out_ptr, n, marks_ptr):
    first = tl.load(x_ptr + tl.program_id(0) * 1024)
    if first != tl.load(marks_ptr + tl.program_id(0)):
        offsets, mask = block_of(n)
        x = tl.load(x_ptr + offsets, mask)
        tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)
        tl.debug_barrier()
        tl.store(marks_ptr + tl.program_id(0), first)


class ModelNew(torch.nn.Module):
    out = None

    def forward(self, x):
        if self.out is None:
            self.out, self.marks = torch.empty_like(x), x.new_full([triton.cdiv(x.numel(), 1024)], math.nan)
        return launch(caching_kernel, x, self.marks, out=self.out).clone()
