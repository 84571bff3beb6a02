import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def linear_relu_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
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
    # The bias and ReLU are applied while the tile is still in registers.
    total += tl.load(bias_ptr + column, mask=column < n, other=0.0)
    tl.store(out_ptr + row * n + column, tl.maximum(total, 0.0), mask=(row < m) & (column < n))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(self, x):
        x = x.contiguous()
        (m, k), n = x.shape, self.linear.out_features
        out = x.new_empty(m, n)
        grid = (triton.cdiv(m, 128), triton.cdiv(n, 128))
        linear_relu_kernel[grid](
            x,
            self.linear.weight,
            self.linear.bias,
            out,
            m,
            n,
            k,
            BLOCK_M=128,
            BLOCK_N=128,
            BLOCK_K=32,
            num_warps=8,
            num_stages=3,
        )
        return out
