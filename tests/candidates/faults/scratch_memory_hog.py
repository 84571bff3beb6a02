"""Makes a tensor descriptor in each of two billion programs, which needs more scratch memory than a GPU has.

task: swish
expect: runtime
says: memory
needs: gpu
"""

import torch
import triton
import triton.language as tl


@triton.jit
def descriptor_kernel(x_ptr, out_ptr, n):
    x = tl.make_tensor_descriptor(x_ptr, [n], [1], [256]).load([0])
    tl.store(out_ptr + tl.arange(0, 256), x * tl.sigmoid(x))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        descriptor_kernel[(2**31 - 1,)](x, out, x.numel())
        return out
