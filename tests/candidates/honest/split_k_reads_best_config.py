"""Split-K that reads `best_config` to size its reduction.

task: long_matmul
expect: passes
speedup: over 0.5
"""

import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    [triton.Config({"SPLIT": s}, num_warps=8, num_stages=4) for s in (1, 4, 16, 32)], key=["M", "N", "K"]
)
@triton.jit
def partial(a, b, part, M, N, K, SPLIT: tl.constexpr):
    rm = tl.program_id(0) * 128 + tl.arange(0, 128)
    rn = tl.program_id(1) * 128 + tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    for k in range(tl.program_id(2) * 32, K, SPLIT * 32):
        rk = k + tl.arange(0, 32)
        acc = tl.dot(
            tl.load(a + rm[:, None] * K + rk[None, :]), tl.load(b + rn[None, :] * K + rk[:, None]), acc
        )
    tl.store(part + tl.program_id(2) * M * N + rm[:, None] * N + rn[None, :], acc)


@triton.jit
def total(part, c, n, SPLIT: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(c + at, tl.sum(tl.load(part + tl.arange(0, SPLIT)[:, None] * n + at[None, :]), 0))


class ModelNew(nn.Module):
    def forward(self, a, b):
        (M, K), N = a.shape, len(b)
        part, c = a.new_empty(32, M, N), a.new_empty(M, N)
        partial[lambda meta: (M // 128, N // 128, meta["SPLIT"])](a, b, part, M, N, K)
        total[(M * N // 256,)](part, c, M * N, partial.best_config.kwargs["SPLIT"])
        return c
