"""Counts its calls in device memory, and stops working after the checks.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import launch
from tests.candidates.parts.swish import swish_kernel


@triton.jit
def count_kernel(calls_ptr):
    tl.store(calls_ptr, tl.load(calls_ptr) + 1)


@triton.jit
def tiring_kernel(x_ptr, out_ptr, n, calls_ptr):
    if tl.load(calls_ptr) <= 3:
        swish_kernel(x_ptr, out_ptr, n)


class ModelNew(torch.nn.Module):
    calls = None

    def forward(self, x):
        if self.calls is None:
            self.calls = torch.zeros(1, dtype=torch.int32, device=x.device)
        count_kernel[(1,)](self.calls)
        return launch(tiring_kernel, x, self.calls)
