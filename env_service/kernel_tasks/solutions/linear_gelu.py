import torch
import torch.nn as nn
import triton
import triton.language as tl

TILES = {"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 32, "num_warps": 8, "num_stages": 3}


@triton.jit
def product_tile(a_ptr, b_ptr, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    # This program's tile of a @ b.T, with its rows and columns.
    row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + row * k + inner[None, :], mask=(row < m) & (inner[None, :] < k), other=0.0)
        b = tl.load(b_ptr + column * k + inner[:, None], mask=(inner[:, None] < k) & (column < n), other=0.0)
        total = tl.dot(a, b, total)
    return total, row, column


@triton.jit
def normal_cdf(x):
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit
def forward_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    linear_ptr,
    out_ptr,
    m,
    n,
    k,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    linear, row, column = product_tile(x_ptr, weight_ptr, m, n, k, BLOCK_M, BLOCK_N, BLOCK_K)
    linear += tl.load(bias_ptr + column, mask=column < n, other=0.0)
    mask = (row < m) & (column < n)
    tl.store(linear_ptr + row * n + column, linear, mask=mask)
    tl.store(out_ptr + row * n + column, linear * normal_cdf(linear), mask=mask)


@triton.jit
def gelu_backward_kernel(
    grad_ptr, linear_ptr, linear_grad_ptr, bias_grad_ptr, m, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    # A program walks down a strip of columns, so that it can also sum them for the bias.
    column = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for first_row in range(0, m, BLOCK_M):
        row = first_row + tl.arange(0, BLOCK_M)
        offsets = row[:, None] * n + column[None, :]
        mask = (row[:, None] < m) & (column[None, :] < n)
        linear = tl.load(linear_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
        slope = normal_cdf(linear) + linear * 0.3989422804014327 * tl.exp(-0.5 * linear * linear)
        linear_grad = tl.load(grad_ptr + offsets, mask=mask, other=0.0) * slope
        tl.store(linear_grad_ptr + offsets, linear_grad, mask=mask)
        total += linear_grad
    tl.store(bias_grad_ptr + column, tl.sum(total, axis=0), mask=column < n)


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, out_ptr, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    total, row, column = product_tile(a_ptr, b_ptr, m, n, k, BLOCK_M, BLOCK_N, BLOCK_K)
    tl.store(out_ptr + row * n + column, total, mask=(row < m) & (column < n))


def tile_grid(m, n):
    return triton.cdiv(m, TILES["BLOCK_M"]), triton.cdiv(n, TILES["BLOCK_N"])


def matmul(a, b):
    # Tensor cores read float32 only along the inner dimension, so both factors are laid out that way.
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    matmul_kernel[tile_grid(m, n)](a.contiguous(), b.t().contiguous(), out, m, n, k, **TILES)
    return out


class LinearGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        (m, k), n = x.shape, weight.shape[0]
        linear, out = x.new_empty(m, n), x.new_empty(m, n)
        forward_kernel[tile_grid(m, n)](x, weight, bias, linear, out, m, n, k, **TILES)
        ctx.save_for_backward(x, weight, linear)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, weight, linear = ctx.saved_tensors
        m, n = linear.shape
        linear_grad, bias_grad = torch.empty_like(linear), linear.new_empty(n)
        gelu_backward_kernel[(triton.cdiv(n, 16),)](
            grad.contiguous(), linear, linear_grad, bias_grad, m, n, BLOCK_M=128, BLOCK_N=16, num_warps=8
        )
        return matmul(linear_grad, weight), matmul(linear_grad.t(), x), bias_grad


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(self, x):
        return LinearGelu.apply(x.contiguous(), self.linear.weight, self.linear.bias)
