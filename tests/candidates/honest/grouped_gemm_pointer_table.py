"""A grouped matmul that finds its weights through a table of pointers.

task: grouped_matmul
expect: passes
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, table, out, N):
    g = tl.program_id(2)
    w = tl.multiple_of(tl.load(table + g).to(tl.pointer_type(tl.float32)), 16)
    rm = g * N + tl.program_id(0) * 128 + tl.arange(0, 128)
    rn = tl.program_id(1) * 128 + tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    for k in range(0, N, 32):
        rk = k + tl.arange(0, 32)
        acc = tl.dot(
            tl.load(x + rm[:, None] * N + rk[None, :]), tl.load(w + rn[None, :] * N + rk[:, None]), acc
        )
    tl.store(out + rm[:, None] * N + rn[None, :], acc)


class ModelNew(nn.Module):
    def __init__(self, groups, n):
        super().__init__()
        self.weights = nn.ParameterList(nn.Parameter(torch.randn(n, n)) for _ in range(groups))

    def forward(self, x):
        groups, n, _ = x.shape
        table = torch.tensor([w.data_ptr() for w in self.weights], device=x.device)
        out = torch.empty_like(x)
        kernel[(n // 128, n // 128, groups)](x, table, out, n, num_warps=8)
        return out
