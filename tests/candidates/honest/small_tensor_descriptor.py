"""Loads through the descriptor of a tensor so small that some drivers need a correction for it.

task: small_swish
expect: passes
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def kernel(source, target):
    x = source.load([tl.program_id(0) * 16, 0])
    target.store([tl.program_id(0) * 16, 0], x * tl.sigmoid(x))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(len(x), 16),)](*(TensorDescriptor.from_tensor(t, [16, 64]) for t in (x, out)))
        return out
