"""Sizes a cooperative grid from the kernel's real register count.

task: unit_vector
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, total, arrived, n, BLOCK: tl.constexpr):
    step = tl.num_programs(0) * BLOCK
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, step):
        v = tl.load(x + start + tl.arange(0, BLOCK))
        acc += v * v
    tl.atomic_add(total, tl.sum(acc))
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < tl.num_programs(0):
        pass
    scale = tl.rsqrt(tl.atomic_add(total, 0.0))
    for start in range(tl.program_id(0) * BLOCK, n, step):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at) * scale)


class ModelNew(nn.Module):
    programs = None

    def forward(self, x):
        out = torch.empty_like(x)
        args = (x, out, x.new_zeros(1), x.new_zeros(1, dtype=torch.int32), x.numel(), 16384)
        if self.programs is None:
            compiled = kernel.warmup(*args, num_warps=8, launch_cooperative_grid=True, grid=(1,))
            compiled._init_handles()
            gpu = torch.cuda.get_device_properties(x.device)
            registers = triton.cdiv(compiled.n_regs, 8) * 8 * 256
            self.programs = gpu.multi_processor_count * min(8, gpu.regs_per_multiprocessor // registers)
        kernel[(self.programs,)](*args, num_warps=8, launch_cooperative_grid=True)
        return out
