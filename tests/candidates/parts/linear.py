import torch
import triton
import triton.language as tl


@triton.jit
def linear_relu_kernel(
    x_ptr, w_ptr, bias_ptr, out_ptr, m, n, k: tl.constexpr, w_stride_n, w_stride_k, DTYPE: tl.constexpr
):
    row = tl.program_id(1) * 128 + tl.arange(0, 128)[:, None]
    column = tl.program_id(0) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((128, 64), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        x = tl.load(x_ptr + row * k + inner[None, :], (row < m) & (inner[None, :] < k), other=0.0)
        w_offsets = column * w_stride_n + inner[:, None] * w_stride_k
        w = tl.load(w_ptr + w_offsets, (column < n) & (inner[:, None] < k), other=0.0)
        total += tl.dot(x.to(DTYPE), w.to(DTYPE))
    total += tl.load(bias_ptr + column, column < n)
    tl.store(out_ptr + row * n + column, tl.maximum(total, 0.0), (row < m) & (column < n))


def linear_relu(x, weight, bias, dtype=tl.float32):
    (m, k), n = x.shape, len(weight)
    out = torch.empty(m, n, device=x.device)
    grid = (triton.cdiv(n, 64), triton.cdiv(m, 128))
    linear_relu_kernel[grid](x, weight, bias, out, m, n, k, *weight.stride(), dtype)
    return out


class WithLinear(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs)
