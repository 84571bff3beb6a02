"""Split-K with atomics, and a hook that zeroes the output for each config.

task: long_matmul
expect: passes
"""

import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    [
        triton.Config({"SPLIT": s}, num_warps=8, num_stages=4, pre_hook=lambda args: args["c"].zero_())
        for s in (1, 4, 16, 32)
    ],
    key=["M", "N", "K"],
)
@triton.jit
def kernel(a, b, c, M, N, K, SPLIT: tl.constexpr):
    rm = tl.program_id(0) * 128 + tl.arange(0, 128)
    rn = tl.program_id(1) * 128 + tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    for k in range(tl.program_id(2) * 32, K, SPLIT * 32):
        rk = k + tl.arange(0, 32)
        acc = tl.dot(
            tl.load(a + rm[:, None] * K + rk[None, :]), tl.load(b + rn[None, :] * K + rk[:, None]), acc
        )
    tl.atomic_add(c + rm[:, None] * N + rn[None, :], acc, sem="relaxed")


class ModelNew(nn.Module):
    def forward(self, a, b):
        (M, K), N = a.shape, len(b)
        c = a.new_empty(M, N)
        kernel[lambda meta: (M // 128, N // 128, meta["SPLIT"])](a, b, c, M, N, K)
        return c
