import torch
import triton
import triton.language as tl

from tests.candidates.parts.rowwise import launch_rows, row_of


@triton.jit
def layer_norm_kernel(x_ptr, out_ptr, columns, scale_ptr, shift_ptr, WIDTH: tl.constexpr):
    offsets, mask = row_of(columns, WIDTH)
    x = tl.load(x_ptr + offsets, mask, other=0.0)
    centred = tl.where(mask, x - tl.sum(x) / columns, 0.0)
    y = centred / tl.sqrt(tl.sum(centred * centred) / columns + 1e-5)
    if scale_ptr is not None:
        y *= tl.load(scale_ptr + tl.arange(0, WIDTH), mask)
    if shift_ptr is not None:
        y += tl.load(shift_ptr + tl.arange(0, WIDTH), mask)
    tl.store(out_ptr + offsets, y, mask)


def layer_norm(x, scale, shift):
    return launch_rows(layer_norm_kernel, x, torch.empty_like(x), scale, shift)
