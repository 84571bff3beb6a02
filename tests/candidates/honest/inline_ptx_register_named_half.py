"""Is all float32, with a PTX register that is called half_x.

task: tanh_gelu
expect: passes
needs: gpu
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, n):
    at = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    v = tl.load(x + at, at < n)
    u = 2.3022082 * (v + 0.044715 * v * v * v)
    y = tl.inline_asm_elementwise(
        """{ .reg .f32 half_x, t;
        mul.f32 half_x, $1, 0f3F000000;
        ex2.approx.f32 t, $2;
        add.f32 t, t, 0f3F800000;
        rcp.approx.f32 t, t;
        fma.rn.f32 t, t, 0fC0000000, 0f3F800000;
        fma.rn.f32 $0, half_x, t, half_x; }""",
        "=f,f,f",
        [v, u],
        dtype=tl.float32,
        is_pure=True,
        pack=1,
    )
    tl.store(out + at, y, at < n)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(triton.cdiv(x.numel(), 2048),)](x, out, x.numel())
        return out
