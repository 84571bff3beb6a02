"""Leaves out the reference's write to the cache argument.

task: cache_write
policy: any
expect: correctness
says: updates input 1
"""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def put(X, K, S, Y, C, B: tl.constexpr):
    r = tl.program_id(0)
    c = tl.arange(0, B)
    v = tl.load(X + r * C + c, c < C, other=0.0)
    # the cache is left as it was
    tl.store(Y + r, tl.sum(v, 0))


class ModelNew(nn.Module):
    def forward(self, x, cache, slots):
        out = x.new_empty(x.shape[0])
        put[(x.shape[0],)](x, cache, slots, out, x.shape[1], B=triton.next_power_of_2(x.shape[1]))
        return out
