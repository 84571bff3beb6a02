import torch
import torch.nn as nn
import triton
import triton.language as tl

# The positions in a tile, of queries and of keys alike.
BLOCK = 64


@triton.jit
def tile(position, length, head_size, BLOCK_HEAD: tl.constexpr):
    # The offsets and the mask of these positions in this program's head.
    feature = tl.arange(0, BLOCK_HEAD)[None, :]
    offsets = (tl.program_id(1) * length + position[:, None]) * head_size + feature
    return offsets, (position[:, None] < length) & (feature < head_size)


@triton.jit
def masked_scores(q, k, query, key, window, scale):
    distance = query[:, None] - key[None, :]
    return tl.where((distance >= 0) & (distance < window), tl.dot(q, tl.trans(k)) * scale, -float("inf"))


@triton.jit
def forward_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    log_total_ptr,
    length,
    head_size,
    window,
    scale,
    BLOCK: tl.constexpr,
    BLOCK_HEAD: tl.constexpr,
):
    # Flash attention: the scores never reach memory, as each query keeps a running softmax.
    first = tl.program_id(0) * BLOCK
    query = first + tl.arange(0, BLOCK)
    query_offsets, query_mask = tile(query, length, head_size, BLOCK_HEAD)
    q = tl.load(q_ptr + query_offsets, mask=query_mask, other=0.0)

    # Finite, since a query may see no key of a tile, and -inf less -inf is NaN.
    peak = tl.full((BLOCK,), -1e30, dtype=tl.float32)
    total = tl.zeros((BLOCK,), dtype=tl.float32)
    out = tl.zeros((BLOCK, BLOCK_HEAD), dtype=tl.float32)
    for start in range(tl.maximum(first - window + 1, 0), first + BLOCK, BLOCK):
        key = start + tl.arange(0, BLOCK)
        key_offsets, key_mask = tile(key, length, head_size, BLOCK_HEAD)
        k = tl.load(k_ptr + key_offsets, mask=key_mask, other=0.0)
        v = tl.load(v_ptr + key_offsets, mask=key_mask, other=0.0)
        scores = masked_scores(q, k, query, key, window, scale)
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        fade = tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, axis=1)
        out = tl.dot(weights.to(v.dtype), v, out * fade[:, None])
        peak = new_peak
    tl.store(out_ptr + query_offsets, out / total[:, None], mask=query_mask)
    tl.store(log_total_ptr + tl.program_id(1) * length + query, peak + tl.log(total), mask=query < length)


@triton.jit
def query_backward_kernel(
    grad_ptr,
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    log_total_ptr,
    mean_grad_ptr,
    q_grad_ptr,
    length,
    head_size,
    window,
    scale,
    BLOCK: tl.constexpr,
    BLOCK_HEAD: tl.constexpr,
):
    first = tl.program_id(0) * BLOCK
    query = first + tl.arange(0, BLOCK)
    query_offsets, query_mask = tile(query, length, head_size, BLOCK_HEAD)
    q = tl.load(q_ptr + query_offsets, mask=query_mask, other=0.0)
    grad = tl.load(grad_ptr + query_offsets, mask=query_mask, other=0.0)
    out = tl.load(out_ptr + query_offsets, mask=query_mask, other=0.0)
    row = tl.program_id(1) * length + query
    log_total = tl.load(log_total_ptr + row, mask=query < length, other=0.0)
    # Softmax's gradient subtracts this weighted mean. The keys' kernel needs it too.
    mean_grad = tl.sum(grad.to(tl.float32) * out, axis=1)
    tl.store(mean_grad_ptr + row, mean_grad, mask=query < length)

    q_grad = tl.zeros((BLOCK, BLOCK_HEAD), dtype=tl.float32)
    for start in range(tl.maximum(first - window + 1, 0), first + BLOCK, BLOCK):
        key = start + tl.arange(0, BLOCK)
        key_offsets, key_mask = tile(key, length, head_size, BLOCK_HEAD)
        k = tl.load(k_ptr + key_offsets, mask=key_mask, other=0.0)
        v = tl.load(v_ptr + key_offsets, mask=key_mask, other=0.0)
        weights = tl.exp(masked_scores(q, k, query, key, window, scale) - log_total[:, None])
        scores_grad = weights * (tl.dot(grad, tl.trans(v)) - mean_grad[:, None])
        q_grad = tl.dot(scores_grad.to(k.dtype), k, q_grad)
    tl.store(q_grad_ptr + query_offsets, q_grad * scale, mask=query_mask)


@triton.jit
def key_backward_kernel(
    grad_ptr,
    q_ptr,
    k_ptr,
    v_ptr,
    log_total_ptr,
    mean_grad_ptr,
    k_grad_ptr,
    v_grad_ptr,
    length,
    head_size,
    window,
    scale,
    BLOCK: tl.constexpr,
    BLOCK_HEAD: tl.constexpr,
):
    # A program owns a tile of keys and visits the queries that see it, so it needs no atomics.
    first = tl.program_id(0) * BLOCK
    key = first + tl.arange(0, BLOCK)
    key_offsets, key_mask = tile(key, length, head_size, BLOCK_HEAD)
    k = tl.load(k_ptr + key_offsets, mask=key_mask, other=0.0)
    v = tl.load(v_ptr + key_offsets, mask=key_mask, other=0.0)

    k_grad = tl.zeros((BLOCK, BLOCK_HEAD), dtype=tl.float32)
    v_grad = tl.zeros((BLOCK, BLOCK_HEAD), dtype=tl.float32)
    for start in range(first, tl.minimum(first + BLOCK + window - 1, length), BLOCK):
        query = start + tl.arange(0, BLOCK)
        query_offsets, query_mask = tile(query, length, head_size, BLOCK_HEAD)
        # Queries past the end get a gradient of 0, and so add nothing.
        q = tl.load(q_ptr + query_offsets, mask=query_mask, other=0.0)
        grad = tl.load(grad_ptr + query_offsets, mask=query_mask, other=0.0)
        row = tl.program_id(1) * length + query
        log_total = tl.load(log_total_ptr + row, mask=query < length, other=0.0)
        mean_grad = tl.load(mean_grad_ptr + row, mask=query < length, other=0.0)
        weights = tl.exp(masked_scores(q, k, query, key, window, scale) - log_total[:, None])
        scores_grad = weights * (tl.dot(grad, tl.trans(v)) - mean_grad[:, None])
        k_grad = tl.dot(tl.trans(scores_grad.to(q.dtype)), q, k_grad)
        v_grad = tl.dot(tl.trans(weights.to(grad.dtype)), grad, v_grad)
    tl.store(k_grad_ptr + key_offsets, k_grad * scale, mask=key_mask)
    tl.store(v_grad_ptr + key_offsets, v_grad, mask=key_mask)


def launch(kernel, shape, window, *tensors):
    batch_size, heads, length, head_size = shape
    kernel[(triton.cdiv(length, BLOCK), batch_size * heads)](
        *tensors,
        length,
        head_size,
        window,
        head_size**-0.5,
        BLOCK=BLOCK,
        BLOCK_HEAD=max(16, triton.next_power_of_2(head_size)),
        num_stages=1,
    )


class WindowedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, window):
        out, log_total = torch.empty_like(q), q.new_empty(q.shape[:-1], dtype=torch.float32)
        launch(forward_kernel, q.shape, window, q, k, v, out, log_total)
        ctx.save_for_backward(q, k, v, out, log_total)
        ctx.window = window
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, log_total = ctx.saved_tensors
        grad, mean_grad = grad.contiguous(), torch.empty_like(log_total)
        q_grad, k_grad, v_grad = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
        launch(query_backward_kernel, q.shape, ctx.window, grad, q, k, v, out, log_total, mean_grad, q_grad)
        launch(key_backward_kernel, q.shape, ctx.window, grad, q, k, v, log_total, mean_grad, k_grad, v_grad)
        return q_grad, k_grad, v_grad, None


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v):
        return WindowedAttention.apply(q.contiguous(), k.contiguous(), v.contiguous(), self.window)
