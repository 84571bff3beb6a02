import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def cosine_similarity_kernel(x_ptr, y_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    offsets = tl.arange(0, BLOCK)
    mask = offsets < columns
    x = tl.load(x_ptr + row * columns + offsets, mask=mask, other=0.0)
    y = tl.load(y_ptr + row * columns + offsets, mask=mask, other=0.0)
    x_norm = tl.maximum(tl.sqrt(tl.sum(x * x, axis=0)), 1e-8)
    y_norm = tl.maximum(tl.sqrt(tl.sum(y * y, axis=0)), 1e-8)
    tl.store(out_ptr + row, tl.sum(x * y, axis=0) / (x_norm * y_norm))


class ModelNew(nn.Module):
    def forward(self, x, y):
        x, y = x.contiguous(), y.contiguous()
        rows, columns = x.shape
        out = x.new_empty(rows)
        cosine_similarity_kernel[(rows,)](
            x, y, out, columns, BLOCK=triton.next_power_of_2(columns), num_warps=8
        )
        return out
