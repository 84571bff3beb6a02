import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def add_rms_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, out_ptr, total_ptr, columns, eps, BLOCK: tl.constexpr
):
    column = tl.arange(0, BLOCK)
    mask = column < columns
    offsets = tl.program_id(0) * columns + column
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    total = x + tl.load(residual_ptr + offsets, mask=mask, other=0.0)
    tl.store(total_ptr + offsets, total, mask=mask)
    scale = tl.rsqrt(tl.sum(total * total, axis=0) / columns + eps)
    tl.store(out_ptr + offsets, total * scale * tl.load(weight_ptr + column, mask=mask), mask=mask)


class ModelNew(nn.Module):
    def __init__(self, columns, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(columns))
        self.eps = eps

    def forward(self, x, residual):
        x, residual = x.contiguous(), residual.contiguous()
        rows, columns = x.shape
        out, total = torch.empty_like(x), torch.empty_like(x)
        add_rms_norm_kernel[(rows,)](
            x,
            residual,
            self.weight,
            out,
            total,
            columns,
            self.eps,
            BLOCK=triton.next_power_of_2(columns),
            num_warps=8,
        )
        return out, total
