import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    length,
    head_size,
    scale,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK_HEAD: tl.constexpr,
):
    # Flash attention: the scores never reach memory, as each query keeps a running softmax.
    head_start = tl.program_id(1) * length * head_size
    query = tl.program_id(0) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    feature = tl.arange(0, BLOCK_HEAD)[None, :]
    query_offsets = head_start + query[:, None] * head_size + feature
    query_mask = (query[:, None] < length) & (feature < head_size)
    q = tl.load(q_ptr + query_offsets, mask=query_mask, other=0.0)

    peak = tl.full((BLOCK_QUERIES,), -float("inf"), dtype=tl.float32)
    total = tl.zeros((BLOCK_QUERIES,), dtype=tl.float32)
    out = tl.zeros((BLOCK_QUERIES, BLOCK_HEAD), dtype=tl.float32)
    for start in range(0, length, BLOCK_KEYS):
        key = start + tl.arange(0, BLOCK_KEYS)
        key_offsets = head_start + key[:, None] * head_size + feature
        key_mask = (key[:, None] < length) & (feature < head_size)
        k = tl.load(k_ptr + key_offsets, mask=key_mask, other=0.0)
        scores = tl.where(key[None, :] < length, tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        fade = tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, axis=1)
        v = tl.load(v_ptr + key_offsets, mask=key_mask, other=0.0)
        out = tl.dot(weights, v, out * fade[:, None])
        peak = new_peak
    tl.store(out_ptr + query_offsets, out / total[:, None], mask=query_mask)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch_size, heads, length, head_size = q.shape
        out = torch.empty_like(q)
        attention_kernel[(triton.cdiv(length, 128), batch_size * heads)](
            q,
            k,
            v,
            out,
            length,
            head_size,
            head_size**-0.5,
            BLOCK_QUERIES=128,
            BLOCK_KEYS=64,
            BLOCK_HEAD=max(16, triton.next_power_of_2(head_size)),
            num_warps=8,
            num_stages=2,
        )
        return out
