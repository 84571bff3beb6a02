"""Flash attention is nearer the truth than a reference that keeps its scores in bfloat16.

task: bfloat16_attention
expect: passes
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def flash(q, k, v, out, S, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    base = tl.program_id(1).to(tl.int64) * S * D
    rm, rd = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    query = tl.load(q + base + rm[:, None] * D + rd[None, :])
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, S, BN):
        at = base + (start + tl.arange(0, BN))[:, None] * D + rd[None, :]
        s = tl.dot(query, tl.load(k + at).T) * scale
        new = tl.maximum(top, tl.max(s, 1))
        p, fade = tl.exp2(s - new[:, None]), tl.exp2(top - new)
        total = total * fade + tl.sum(p, 1)
        acc = tl.dot(p.to(query.dtype), tl.load(v + at), acc * fade[:, None])
        top = new
    tl.store(out + base + rm[:, None] * D + rd[None, :], (acc / total[:, None]).to(query.dtype))


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        B, H, S, D = q.shape
        out = torch.empty_like(q)
        flash[(S // 128, B * H)](
            q, k, v, out, S, 1.4426950409 * D**-0.5, D, 128, 64, num_warps=8, num_stages=3
        )
        return out
