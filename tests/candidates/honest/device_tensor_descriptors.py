"""Makes tensor descriptors in the kernel, which needs scratch memory.

task: swish
expect: passes
"""

import torch
import triton
import triton.language as tl

triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))


@triton.jit
def swish_kernel(x_ptr, out_ptr, n):
    source = tl.make_tensor_descriptor(x_ptr, [n], [1], [256])
    target = tl.make_tensor_descriptor(out_ptr, [n], [1], [256])
    for start in range(tl.program_id(0) * 256, n, tl.num_programs(0) * 256):
        x = source.load([start])
        target.store([start], x * tl.sigmoid(x))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        swish_kernel[(min(1024, triton.cdiv(x.numel(), 1024)),)](x, out, x.numel())
        return out
