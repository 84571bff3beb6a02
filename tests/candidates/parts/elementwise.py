import torch
import triton
import triton.language as tl


@triton.jit
def block_of(n):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    return offsets, offsets < n


def launch(kernel, x, *more, out=None):
    """Runs `kernel(x, out, n, *more)` over blocks of `x`."""
    out = torch.empty_like(x) if out is None else out
    kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), *more)
    return out
