import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def copy_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask), mask)


def copy(x):
    return launch(copy_kernel, x)
