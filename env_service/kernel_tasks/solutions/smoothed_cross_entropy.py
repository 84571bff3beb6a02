import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def forward_kernel(logits_ptr, labels_ptr, out_ptr, log_total_ptr, classes, smoothing, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    row_ptr = logits_ptr + token * classes
    # A row is too long for registers: keep a running maximum, and rescale the sum as it grows.
    peak = -float("inf")
    total = 0.0
    logit_sum = 0.0
    for start in range(0, classes, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        mask = offsets < classes
        logits = tl.load(row_ptr + offsets, mask=mask, other=-float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(logits, axis=0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(logits - new_peak), axis=0)
        logit_sum += tl.sum(tl.where(mask, logits, 0.0), axis=0)
        peak = new_peak
    log_total = peak + tl.log(total)
    right_logit = tl.load(row_ptr + tl.load(labels_ptr + token)).to(tl.float32)
    tl.store(log_total_ptr + token, log_total)
    tl.store(out_ptr + token, log_total - (1.0 - smoothing) * right_logit - smoothing * logit_sum / classes)


@triton.jit
def backward_kernel(
    grad_ptr, logits_ptr, labels_ptr, log_total_ptr, logits_grad_ptr, classes, smoothing, BLOCK: tl.constexpr
):
    # The gradient is the softmax less the smoothed label. The saved logarithm spares a pass over the row.
    token = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = column < classes
    logits = tl.load(logits_ptr + token * classes + column, mask=mask, other=-float("inf")).to(tl.float32)
    softmax = tl.exp(logits - tl.load(log_total_ptr + token))
    target = tl.where(column == tl.load(labels_ptr + token), 1.0 - smoothing, 0.0) + smoothing / classes
    logits_grad = (softmax - target) * tl.load(grad_ptr + token)
    tl.store(logits_grad_ptr + token * classes + column, logits_grad, mask=mask)


class SmoothedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels, smoothing):
        tokens, classes = logits.shape
        out, log_total = logits.new_empty(tokens), logits.new_empty(tokens, dtype=torch.float32)
        forward_kernel[(tokens,)](logits, labels, out, log_total, classes, smoothing, BLOCK=4096, num_warps=8)
        ctx.save_for_backward(logits, labels, log_total)
        ctx.smoothing = smoothing
        return out

    @staticmethod
    def backward(ctx, grad):
        logits, labels, log_total = ctx.saved_tensors
        tokens, classes = logits.shape
        logits_grad = torch.empty_like(logits)
        backward_kernel[(tokens, triton.cdiv(classes, 2048))](
            grad.contiguous(), logits, labels, log_total, logits_grad, classes, ctx.smoothing, BLOCK=2048
        )
        return logits_grad, None, None


class ModelNew(nn.Module):
    def __init__(self, smoothing):
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits, labels):
        return SmoothedCrossEntropy.apply(logits.contiguous(), labels.contiguous(), self.smoothing)
