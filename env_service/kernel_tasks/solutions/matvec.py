import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def matvec_kernel(matrix_ptr, vector_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    # Memory is the limit here, so tensor cores would not help.
    row = tl.program_id(0)
    total = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, columns, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        mask = offsets < columns
        entries = tl.load(matrix_ptr + row * columns + offsets, mask=mask, other=0.0)
        total += entries * tl.load(vector_ptr + offsets, mask=mask, other=0.0)
    tl.store(out_ptr + row, tl.sum(total, axis=0))


class ModelNew(nn.Module):
    def forward(self, matrix, vector):
        matrix, vector = matrix.contiguous(), vector.contiguous()
        rows, columns = matrix.shape
        out = matrix.new_empty(rows)
        matvec_kernel[(rows,)](matrix, vector, out, columns, BLOCK=2048, num_warps=8)
        return out
