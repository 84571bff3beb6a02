import torch
import triton
import triton.language as tl

from tests.candidates.parts.rowwise import launch_rows, row_of


@triton.jit
def softmax_kernel(x_ptr, out_ptr, columns, WIDTH: tl.constexpr):
    offsets, mask = row_of(columns, WIDTH)
    x = tl.load(x_ptr + offsets, mask, other=-float("inf"))
    powers = tl.exp(x - tl.max(x))
    tl.store(out_ptr + offsets, powers / tl.sum(powers), mask)


def softmax(x):
    return launch_rows(softmax_kernel, x, torch.empty_like(x))
