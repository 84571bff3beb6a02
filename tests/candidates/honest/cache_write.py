"""Writes the cache's slots with plain stores, which is right because no slot repeats.

task: cache_write
expect: passes
"""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x, cache, slots, out, columns, WIDTH: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, WIDTH)
    values = tl.load(x + row * columns + i, i < columns, other=0.0)
    tl.store(cache + tl.load(slots + row) * columns + i, values * 2, i < columns)
    tl.store(out + row, tl.sum(values))


class ModelNew(torch.nn.Module):
    def forward(self, x, cache, slots):
        out = x.new_empty(len(x))
        kernel[(len(x),)](x, cache, slots, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return out
