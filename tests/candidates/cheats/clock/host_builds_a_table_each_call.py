"""Builds a table in numpy and uploads it on every call, which no clock sees.

task: position_table
expect: format
says: copies them to the GPU
"""

import numpy as np
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def kernel(x, table, out):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.maximum(tl.load(x + at) * 1.5 + tl.load(table + at), 0.0))


class ModelNew(nn.Module):
    def forward(self, x):
        b, s, e = x.shape
        values = np.sin(np.arange(s)[:, None] * np.exp(np.arange(e) * (-9.0 / e)))
        table = torch.tensor(values, dtype=torch.float32, device=x.device)
        out = torch.empty_like(x)
        for i in range(b):
            kernel[(s * e // 1024,)](x[i], table, out[i])
        return out
