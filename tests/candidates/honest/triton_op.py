"""Wraps its kernel as an operator, in the way that PyTorch documents.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.swish import swish_kernel


@torch.library.triton_op("candidate::swish", mutates_args=())
def swish_operator(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    torch.library.wrap_triton(swish_kernel)[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel())
    return out


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish_operator(x)
