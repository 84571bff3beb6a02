import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def swish_kernel(x_ptr, out_ptr, n):
    offsets, mask = block_of(n)
    x = tl.load(x_ptr + offsets, mask)
    tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask)


def swish(x, out=None):
    return launch(swish_kernel, x, out=out)
