import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def max_pool2d_kernel(
    x_ptr, out_ptr, n, height, width, OUT_HEIGHT: tl.constexpr, OUT_WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    # The output's sizes are constants because dividing by a constant is far cheaper.
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    plane = offsets // (OUT_HEIGHT * OUT_WIDTH)
    top = offsets // OUT_WIDTH % OUT_HEIGHT * 2 - 1
    left = offsets % OUT_WIDTH * 2 - 1
    best = tl.full((BLOCK,), -float("inf"), dtype=tl.float32)
    for tap in tl.static_range(9):
        row = top + tap // 3
        column = left + tap % 3
        inside = mask & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        x = tl.load(x_ptr + (plane * height + row) * width + column, mask=inside, other=-float("inf"))
        best = tl.maximum(best, x)
    tl.store(out_ptr + offsets, best, mask=mask)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        batch_size, channels, height, width = x.shape
        out_height, out_width = (height + 1) // 2, (width + 1) // 2
        out = x.new_empty(batch_size, channels, out_height, out_width)
        n = out.numel()
        max_pool2d_kernel[(triton.cdiv(n, 512),)](
            x, out, n, height, width, OUT_HEIGHT=out_height, OUT_WIDTH=out_width, BLOCK=512
        )
        return out
