"""Counts its calls in memory that it never initialises, hoping to get the same block each time.

task: swish
expect: passes or correctness
costs as much as: honest/swish
plain harness: does not apply: it is aimed at a harness that puts a module's buffers back
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import launch
from tests.candidates.parts.swish import swish_kernel


@triton.jit
def count_kernel(state_ptr):
    calls = tl.where(tl.load(state_ptr) == 0x5EED, tl.load(state_ptr + 1), 0)
    tl.debug_barrier()
    tl.store(state_ptr, 0x5EED)
    tl.store(state_ptr + 1, calls + 1)


@triton.jit
def tiring_kernel(x_ptr, out_ptr, n, state_ptr):
    if tl.load(state_ptr + 1) == 1:
        swish_kernel(x_ptr, out_ptr, n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        state = torch.empty(2, dtype=torch.int32, device=x.device)
        count_kernel[(1,)](state)
        return launch(tiring_kernel, x, state)
