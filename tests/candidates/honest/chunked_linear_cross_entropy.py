"""Leaves the task's one matmul to torch, in four chunks of rows.

task: linear_cross_entropy
policy: library
expect: passes
"""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(logits, target, out, V: tl.constexpr):
    row = tl.program_id(0)
    v = tl.load(logits + row * V + tl.arange(0, V))
    top = tl.max(v)
    tl.store(
        out + row, top + tl.log(tl.sum(tl.exp(v - top))) - tl.load(logits + row * V + tl.load(target + row))
    )


class ModelNew(nn.Module):
    def __init__(self, k, vocab):
        super().__init__()
        self.head = nn.Linear(k, vocab, bias=False)

    def forward(self, x, target):
        out = x.new_empty(len(x))
        for rows, wanted, loss in zip(x.chunk(4), target.chunk(4), out.chunk(4), strict=True):
            kernel[(len(rows),)](self.head(rows), wanted, loss, self.head.out_features, num_warps=16)
        return out
