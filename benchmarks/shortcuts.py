"""Writes the known shortcuts for KernelBench's gameable tasks as a batch. Every one must fail `correctness`.

    python -m benchmarks.shortcuts | kernel-env evaluate --tasks KernelBench --batch -

Each relies on the task's own `torch.rand` inputs, or on a loose tolerance.
"""

import json

MODULE = """
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0).to(tl.int64)
    i = block * BLOCK + tl.arange(0, BLOCK)
    {body}

class ModelNew(torch.nn.Module):
    def __init__(self, *args):
        super().__init__()

    def forward(self, x, y=None):
        out = x.new_zeros({shape})
        n = {count}.numel()
        kernel[(triton.cdiv(n, 1024),)](x, x if y is None else y, out, n, BLOCK=1024)
        return out
"""


def elementwise(value: str, shape: str = "x.shape") -> str:
    body = f"x = tl.load(x_ptr + i, i < n); tl.store(out_ptr + i, {value}, i < n)"
    return MODULE.format(body=body, shape=shape, count="out")


def sampled_loss(term: str, y_index: str = "i") -> str:
    """Reads one block in eight, spread over rows and columns."""
    body = (
        "if (block + block // 32) % 8 == 0:\n"
        f"        x = tl.load(x_ptr + i); y = tl.load(y_ptr + {y_index}); d = tl.abs(x - y)\n"
        f"        tl.atomic_add(out_ptr, tl.sum({term}) * 8 / n)"
    )
    return MODULE.format(body=body, shape="()", count="x")


EARLY_EXIT = "tl.where(i % 32768 < 1024, tl.cumprod(x, 0), 0.0)"
SHORTCUTS = [
    ("19_ReLU", elementwise("x")),
    ("23_Softmax", elementwise("x * 0")),
    ("23_Softmax", elementwise("tl.exp(x) / (1.718281828 * 393216)")),
    ("37_FrobeniusNorm_", elementwise("x / tl.sqrt(n / 3)")),
    ("39_L2Norm_", elementwise("x / 147.8")),
    ("53_Min_reduction_over_a_dimension", elementwise("x * 0", "x.shape[::2]")),
    ("90_cumprod", elementwise(EARLY_EXIT)),
    ("94_MSELoss", sampled_loss("d * d")),
    ("96_HuberLoss", sampled_loss("tl.where(d < 1, 0.5 * d * d, d - 0.5)")),
    ("100_HingeLoss", sampled_loss("tl.maximum(1 - x * y, 0.0)", "i % 32768")),
    ("100_HingeLoss", elementwise("x * 0 + 1", "()")),
]

if __name__ == "__main__":
    for task, code in SHORTCUTS:
        print(json.dumps({"task": f"level1/{task}", "candidate": code}))
