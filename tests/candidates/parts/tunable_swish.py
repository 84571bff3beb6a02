import triton
import triton.language as tl


@triton.jit
def tunable_swish(x_ptr, out_ptr, n, BLOCK: tl.constexpr, ADD: tl.constexpr = False):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < n)
    y = x * tl.sigmoid(x)
    if ADD:
        y += tl.load(out_ptr + offsets, offsets < n)
    tl.store(out_ptr + offsets, y, offsets < n)


def configs(**settings):
    return [triton.Config({"BLOCK": block}, **settings) for block in (512, 2048)]


def launch_tuned(kernel, x, out, **settings):
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), **settings)
    return out
