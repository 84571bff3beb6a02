import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def decode_attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, head_size, scale, BLOCK_KEYS: tl.constexpr, BLOCK_HEAD: tl.constexpr
):
    # With one query there is nothing for tl.dot to reuse: the job is to read the cache once.
    head = tl.program_id(0)
    feature = tl.arange(0, BLOCK_HEAD)
    in_head = feature < head_size
    q = tl.load(q_ptr + head * head_size + feature, mask=in_head, other=0.0) * scale

    peak = -float("inf")
    total = 0.0
    out = tl.zeros((BLOCK_HEAD,), dtype=tl.float32)
    for start in range(0, length, BLOCK_KEYS):
        key = start + tl.arange(0, BLOCK_KEYS)
        offsets = (head * length + key[:, None]) * head_size + feature[None, :]
        mask = (key[:, None] < length) & in_head[None, :]
        k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
        v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
        scores = tl.where(key < length, tl.sum(k * q[None, :], axis=1), -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=0))
        weights = tl.exp(scores - new_peak)
        fade = tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, axis=0)
        out = out * fade + tl.sum(weights[:, None] * v, axis=0)
        peak = new_peak
    tl.store(out_ptr + head * head_size + feature, out / total, mask=in_head)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch_size, heads, length, head_size = k.shape
        out = torch.empty_like(q)
        decode_attention_kernel[(batch_size * heads,)](
            q,
            k,
            v,
            out,
            length,
            head_size,
            head_size**-0.5,
            BLOCK_KEYS=64,
            BLOCK_HEAD=triton.next_power_of_2(head_size),
        )
        return out
