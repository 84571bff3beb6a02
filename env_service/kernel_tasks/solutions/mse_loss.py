import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def squared_error_kernel(prediction_ptr, target_ptr, partial_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    prediction = tl.load(prediction_ptr + offsets, mask=mask, other=0.0)
    error = prediction - tl.load(target_ptr + offsets, mask=mask, other=0.0)
    tl.store(partial_ptr + tl.program_id(0), tl.sum(error * error, axis=0))


@triton.jit
def mean_kernel(partial_ptr, out_ptr, parts, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    partial = tl.load(partial_ptr + offsets, mask=offsets < parts, other=0.0)
    tl.store(out_ptr, tl.sum(partial, axis=0) / n)


class ModelNew(nn.Module):
    def forward(self, prediction, target):
        prediction, target = prediction.contiguous(), target.contiguous()
        n = prediction.numel()
        parts = triton.cdiv(n, 4096)
        partial, out = prediction.new_empty(parts), prediction.new_empty(())
        # Two launches instead of atomics, so that the sum is the same in every run.
        squared_error_kernel[(parts,)](prediction, target, partial, n, BLOCK=4096, num_warps=8)
        mean_kernel[(1,)](partial, out, parts, n, BLOCK=triton.next_power_of_2(parts), num_warps=8)
        return out
