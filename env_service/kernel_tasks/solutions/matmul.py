import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, out_ptr, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + row * k + inner[None, :], mask=(row < m) & (inner[None, :] < k), other=0.0)
        b = tl.load(b_ptr + column * k + inner[:, None], mask=(inner[:, None] < k) & (column < n), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + row * n + column, total, mask=(row < m) & (column < n))


class ModelNew(nn.Module):
    def forward(self, a, b):
        # Tensor cores read float32 only along the inner dimension, so a transposed copy of b pays off.
        a, b = a.contiguous(), b.t().contiguous()
        (m, k), n = a.shape, b.shape[0]
        out = a.new_empty(m, n)
        grid = (triton.cdiv(m, 128), triton.cdiv(n, 128))
        matmul_kernel[grid](
            a, b, out, m, n, k, BLOCK_M=128, BLOCK_N=128, BLOCK_K=32, num_warps=8, num_stages=3
        )
        return out
