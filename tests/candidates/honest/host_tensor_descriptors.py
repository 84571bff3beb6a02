"""Passes tensor descriptors that were made in Python.

task: swish
expect: passes
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def swish_kernel(source, target):
    start = tl.program_id(0) * 256
    x = source.load([start])
    target.store([start], x * tl.sigmoid(x))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        source, target = (TensorDescriptor.from_tensor(t.view(-1), [256]) for t in (x, out))
        swish_kernel[(triton.cdiv(x.numel(), 256),)](source, target)
        return out
