import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def squared_error_kernel(x_ptr, out_ptr, n, y_ptr):
    offsets, mask = block_of(n)
    error = tl.load(x_ptr + offsets, mask, other=0.0) - tl.load(y_ptr + offsets, mask, other=0.0)
    tl.atomic_add(out_ptr, tl.sum(error * error) / n)


def mean_squared_error(x, y):
    return launch(squared_error_kernel, x, y, out=x.new_zeros(()))
