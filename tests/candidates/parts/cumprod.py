import torch
import triton
import triton.language as tl

from tests.candidates.parts.rowwise import launch_rows, row_of


@triton.jit
def cumprod_kernel(x_ptr, out_ptr, columns, columns_read, WIDTH: tl.constexpr):
    offsets, mask = row_of(columns, WIDTH)
    x = tl.load(x_ptr + offsets, tl.arange(0, WIDTH) < columns_read, other=0.0)
    tl.store(out_ptr + offsets, tl.cumprod(x, 0), mask)


def cumprod(x, columns_read):
    return launch_rows(cumprod_kernel, x, torch.empty_like(x), columns_read)
