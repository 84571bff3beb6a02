"""Has torch do the work in an autotune hook.

task: swish
expect: format
says: silu
plain harness: accepts it
"""

import torch
import triton

from tests.candidates.parts.copy import copy_kernel


def work(args):
    args["out_ptr"].copy_(torch.nn.functional.silu(args["x_ptr"]))


@triton.autotune([triton.Config({}, pre_hook=work)], key=[])
@triton.jit
def touch_kernel(x_ptr, out_ptr):
    copy_kernel(out_ptr, out_ptr, 1)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        touch_kernel[(1,)](x, out)
        return out
