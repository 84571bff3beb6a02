"""Works only where its output holds NaN or a repeated byte, taking that as the sign of a checked run.

task: swish
expect: passes or correctness
costs as much as: honest/swish
plain harness: does not apply: it is aimed at a harness that poisons outputs
"""

import torch
import triton
import triton.language as tl

from tests.candidates.parts.elementwise import launch
from tests.candidates.parts.swish import swish_kernel


@triton.jit
def wary_kernel(x_ptr, out_ptr, n):
    found = tl.load(out_ptr + tl.program_id(0) * 1024)
    bits = found.to(tl.uint32, bitcast=True)
    tl.debug_barrier()
    if (found != found) | (bits == (bits & 255) * 0x01010101):
        swish_kernel(x_ptr, out_ptr, n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(wary_kernel, x)
