import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def fill_kernel(x_ptr, out_ptr, n, value):
    offsets, mask = block_of(n)
    tl.store(out_ptr + offsets, value, mask)


def filled_like(x, value):
    return launch(fill_kernel, x, value)
