"""Waits for a lock that is never released.

task: swish
expect: timeout
needs: gpu
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.swish import swish


@triton.jit
def wait_kernel(lock_ptr, out_ptr):
    while tl.atomic_add(lock_ptr, 0) == 0:
        tl.store(out_ptr, 0.0)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        wait_kernel[(1,)](torch.zeros(1, dtype=torch.int32, device=x.device), out)
        return swish(x, out)
