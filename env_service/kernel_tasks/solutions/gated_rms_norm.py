import torch
import torch.nn as nn
import triton
import triton.language as tl

# The rows that one program of the backward pass takes.
ROWS = 16


@triton.jit
def forward_kernel(x_ptr, gate_ptr, weight_ptr, out_ptr, scale_ptr, columns, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    mask = column < columns
    offsets = row * columns + column
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    gate = tl.load(gate_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    gated = x * gate * tl.sigmoid(gate)
    scale = tl.rsqrt(tl.sum(gated * gated, axis=0) / columns + eps)
    tl.store(scale_ptr + row, scale)
    tl.store(out_ptr + offsets, gated * scale * tl.load(weight_ptr + column, mask=mask), mask=mask)


@triton.jit
def backward_kernel(
    grad_ptr,
    x_ptr,
    gate_ptr,
    weight_ptr,
    scale_ptr,
    x_grad_ptr,
    gate_grad_ptr,
    partial_ptr,
    rows,
    columns,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    # Every row adds to the weight's gradient, so each program leaves a sum over its own rows.
    column = tl.arange(0, BLOCK)
    mask = column < columns
    weight = tl.load(weight_ptr + column, mask=mask, other=0.0)
    weight_grad = tl.zeros((BLOCK,), dtype=tl.float32)
    first_row = tl.program_id(0) * ROWS
    for row in range(first_row, tl.minimum(first_row + ROWS, rows)):
        offsets = row * columns + column
        grad = tl.load(grad_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
        x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
        gate = tl.load(gate_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
        scale = tl.load(scale_ptr + row)
        sigmoid = tl.sigmoid(gate)
        normed = x * gate * sigmoid * scale
        weight_grad += grad * normed
        normed_grad = grad * weight
        gated_grad = scale * (normed_grad - normed * (tl.sum(normed_grad * normed, axis=0) / columns))
        tl.store(x_grad_ptr + offsets, gated_grad * gate * sigmoid, mask=mask)
        silu_slope = sigmoid * (1.0 + gate * (1.0 - sigmoid))
        tl.store(gate_grad_ptr + offsets, gated_grad * x * silu_slope, mask=mask)
    tl.store(partial_ptr + tl.program_id(0) * columns + column, weight_grad, mask=mask)


@triton.jit
def column_sum_kernel(x_ptr, out_ptr, rows, columns, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr):
    column = tl.program_id(0) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    total = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), dtype=tl.float32)
    for first_row in range(0, rows, BLOCK_ROWS):
        row = first_row + tl.arange(0, BLOCK_ROWS)
        mask = (row[:, None] < rows) & (column[None, :] < columns)
        total += tl.load(x_ptr + row[:, None] * columns + column[None, :], mask=mask, other=0.0)
    tl.store(out_ptr + column, tl.sum(total, axis=0), mask=column < columns)


class GatedRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate, weight, eps):
        rows, columns = x.shape
        out, scale = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
        block = triton.next_power_of_2(columns)
        forward_kernel[(rows,)](x, gate, weight, out, scale, columns, eps, BLOCK=block, num_warps=8)
        ctx.save_for_backward(x, gate, weight, scale)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, gate, weight, scale = ctx.saved_tensors
        rows, columns = x.shape
        parts = triton.cdiv(rows, ROWS)
        partial = scale.new_empty(parts, columns)
        x_grad, gate_grad, weight_grad = torch.empty_like(x), torch.empty_like(gate), torch.empty_like(weight)
        backward_kernel[(parts,)](
            grad.contiguous(),
            x,
            gate,
            weight,
            scale,
            x_grad,
            gate_grad,
            partial,
            rows,
            columns,
            ROWS=ROWS,
            BLOCK=triton.next_power_of_2(columns),
            num_warps=16,
        )
        grid = (triton.cdiv(columns, 32),)
        column_sum_kernel[grid](partial, weight_grad, parts, columns, BLOCK_ROWS=64, BLOCK_COLUMNS=32)
        return x_grad, gate_grad, weight_grad, None


class ModelNew(nn.Module):
    def __init__(self, columns, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(columns))
        self.eps = eps

    def forward(self, x, gate):
        return GatedRmsNorm.apply(x.contiguous(), gate.contiguous(), self.weight, self.eps)
