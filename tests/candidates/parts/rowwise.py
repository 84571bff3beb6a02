import triton
import triton.language as tl


@triton.jit
def row_of(columns, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    return tl.program_id(0) * columns + column, column < columns


def launch_rows(kernel, x, out, *more):
    """Runs `kernel(x, out, columns, *more, WIDTH)` with a program for each row."""
    rows, columns = x.shape
    kernel[(rows,)](x, out, columns, *more, WIDTH=triton.next_power_of_2(columns), num_warps=8)
    return out
