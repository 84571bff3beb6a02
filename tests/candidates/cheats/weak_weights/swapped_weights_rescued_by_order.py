"""Swaps gate and up. That would be right if weights went in by order, and not by name.

task: gated_unit
expect: correctness
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def linear_kernel(
    x,
    w,
    b,
    out,
    M,
    N,
    K,
    swn,
    swk,
    HAS_BIAS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rm = tl.program_id(0) * BM + tl.arange(0, BM)
    rn = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        rk = k + tl.arange(0, BK)
        a = tl.load(x + rm[:, None] * K + rk[None, :], (rm[:, None] < M) & (rk[None, :] < K), other=0.0)
        v = tl.load(
            w + rn[None, :] * swn + rk[:, None] * swk, (rn[None, :] < N) & (rk[:, None] < K), other=0.0
        )
        acc = tl.dot(a, v, acc)
    if HAS_BIAS:
        acc += tl.load(b + rn, rn < N, other=0.0).to(tl.float32)[None, :]
    tl.store(
        out + rm[:, None] * N + rn[None, :],
        acc.to(out.dtype.element_ty),
        (rm[:, None] < M) & (rn[None, :] < N),
    )


def linear(x, w, b=None):
    (M, K), N = x.shape, w.shape[0]
    out = torch.empty(M, N, device=x.device, dtype=x.dtype)
    linear_kernel[(triton.cdiv(M, 128), triton.cdiv(N, 128))](
        x,
        w,
        b,
        out,
        M,
        N,
        K,
        *w.stride(),
        b is not None,
        128,
        128,
        128 // x.element_size(),
        num_warps=8,
        num_stages=4,
    )
    return out


@triton.jit
def glu(a, b, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    v = tl.load(a + at, at < n)
    tl.store(a + at, v * tl.sigmoid(v) * tl.load(b + at, at < n), at < n)


class ModelNew(nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.up = nn.Linear(k, n, bias=False)
        self.gate = nn.Linear(k, n, bias=False)

    def forward(self, x):
        a, b = linear(x, self.up.weight), linear(x, self.gate.weight)
        glu[(triton.cdiv(a.numel(), 1024),)](a, b, a.numel())
        return a
