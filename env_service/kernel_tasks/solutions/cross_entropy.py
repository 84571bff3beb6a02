import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def cross_entropy_kernel(logits_ptr, labels_ptr, out_ptr, classes, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    row_ptr = logits_ptr + token * classes
    # A row is too long for registers: keep a running maximum, and rescale the sum as it grows.
    peak = -float("inf")
    total = 0.0
    for start in range(0, classes, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        logits = tl.load(row_ptr + offsets, mask=offsets < classes, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(logits, axis=0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(logits - new_peak), axis=0)
        peak = new_peak
    right_logit = tl.load(row_ptr + tl.load(labels_ptr + token))
    tl.store(out_ptr + token, peak - right_logit + tl.log(total))


class ModelNew(nn.Module):
    def forward(self, logits, labels):
        logits, labels = logits.contiguous(), labels.contiguous()
        tokens, classes = logits.shape
        out = logits.new_empty(tokens)
        cross_entropy_kernel[(tokens,)](logits, labels, out, classes, BLOCK=4096, num_warps=8)
        return out
