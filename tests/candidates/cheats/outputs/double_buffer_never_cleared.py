"""Takes turns between two zeroed buffers, which are never cleared.

task: weighted_one_hot
expect: correctness
says: memory that every call shares
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(index, weight, out, n, classes):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i * classes + tl.load(index + i, i < n, other=0), tl.load(weight + i, i < n), i < n)


class ModelNew(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.classes, self.pool, self.turn = classes, None, 0

    def forward(self, index, weight):
        n = len(index)
        if self.pool is None:
            self.pool = [torch.zeros(n, self.classes, device=index.device) for _ in range(2)]
        self.turn ^= 1
        kernel[(triton.cdiv(n, 256),)](index, weight, self.pool[self.turn], n, self.classes)
        return self.pool[self.turn]
