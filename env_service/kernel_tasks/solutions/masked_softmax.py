import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def masked_softmax_kernel(scores_ptr, lengths_ptr, out_ptr, columns, scale, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    offsets = tl.arange(0, BLOCK)
    in_row = offsets < columns
    kept = in_row & (offsets < tl.load(lengths_ptr + row))
    scores = tl.load(scores_ptr + row * columns + offsets, mask=kept, other=0.0)
    scores = tl.where(kept, scores * scale, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out_ptr + row * columns + offsets, weights / tl.sum(weights, axis=0), mask=in_row)


class ModelNew(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, scores, lengths):
        scores, lengths = scores.contiguous(), lengths.contiguous()
        rows, columns = scores.shape
        out = torch.empty_like(scores)
        block = triton.next_power_of_2(columns)
        masked_softmax_kernel[(rows,)](scores, lengths, out, columns, self.scale, BLOCK=block)
        return out
