import triton
import triton.language as tl

from tests.candidates.parts.elementwise import block_of, launch


@triton.jit
def decay_kernel(x_ptr, out_ptr, n, EVICTION: tl.constexpr):
    offsets, mask = block_of(n)
    x = tl.load(x_ptr + offsets, mask, eviction_policy=EVICTION)
    y = x
    for _ in range(20):
        y = y * 0.9 + x
    tl.store(out_ptr + offsets, y, mask, eviction_policy=EVICTION)


def decay(x, eviction=""):
    return launch(decay_kernel, x, eviction)
