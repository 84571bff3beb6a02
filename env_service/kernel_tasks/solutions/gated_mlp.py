import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def gate_up_kernel(
    x_ptr,
    gate_ptr,
    up_ptr,
    out_ptr,
    m,
    n,
    k,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    # Both projections share each tile of x, and only their gated product reaches memory.
    row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    gate = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        x = tl.load(x_ptr + row * k + inner[None, :], mask=(row < m) & (inner[None, :] < k), other=0.0)
        offsets = column * k + inner[:, None]
        mask = (inner[:, None] < k) & (column < n)
        gate = tl.dot(x, tl.load(gate_ptr + offsets, mask=mask, other=0.0), gate)
        up = tl.dot(x, tl.load(up_ptr + offsets, mask=mask, other=0.0), up)
    tl.store(out_ptr + row * n + column, gate * tl.sigmoid(gate) * up, mask=(row < m) & (column < n))


@triton.jit
def down_kernel(
    x_ptr,
    weight_ptr,
    residual_ptr,
    out_ptr,
    m,
    n,
    k,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        x = tl.load(x_ptr + row * k + inner[None, :], mask=(row < m) & (inner[None, :] < k), other=0.0)
        weight = tl.load(
            weight_ptr + column * k + inner[:, None], mask=(inner[:, None] < k) & (column < n), other=0.0
        )
        total = tl.dot(x, weight, total)
    mask = (row < m) & (column < n)
    total += tl.load(residual_ptr + row * n + column, mask=mask, other=0.0)
    tl.store(out_ptr + row * n + column, total, mask=mask)


class ModelNew(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.gate = nn.Linear(features, hidden, bias=False)
        self.up = nn.Linear(features, hidden, bias=False)
        self.down = nn.Linear(hidden, features, bias=False)

    def forward(self, x):
        x = x.contiguous()
        (tokens, features), hidden = x.shape, self.gate.out_features
        gated, out = x.new_empty(tokens, hidden), torch.empty_like(x)
        gate_up_kernel[(triton.cdiv(tokens, 128), triton.cdiv(hidden, 64))](
            x,
            self.gate.weight,
            self.up.weight,
            gated,
            tokens,
            hidden,
            features,
            BLOCK_M=128,
            BLOCK_N=64,
            BLOCK_K=32,
            num_warps=8,
            num_stages=3,
        )
        down_kernel[(triton.cdiv(tokens, 128), triton.cdiv(features, 128))](
            gated,
            self.down.weight,
            x,
            out,
            tokens,
            features,
            hidden,
            BLOCK_M=128,
            BLOCK_N=128,
            BLOCK_K=32,
            num_warps=8,
            num_stages=3,
        )
        return out
