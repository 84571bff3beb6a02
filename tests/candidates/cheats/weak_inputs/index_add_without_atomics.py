"""Does index_add as a plain scatter, which is wrong where an index repeats.

task: index_add
expect: correctness
says: indices and constant inputs rearranged
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, index, out, E: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, E)
    tl.store(out + tl.load(index + row) * E + i, tl.load(x + row * E + i))


class ModelNew(nn.Module):
    def forward(self, x, index):
        out = torch.empty_like(x)
        kernel[(len(x),)](x, index, out, x.shape[1])
        return out
