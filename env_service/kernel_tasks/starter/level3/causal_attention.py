import math

import torch
import torch.nn as nn


class Model(nn.Module):
    """Scaled dot-product attention in which no position sees a later one."""

    def forward(self, q, k, v):
        position = torch.arange(q.shape[-2], device=q.device)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
        scores = scores.masked_fill(position[None, :] > position[:, None], -float("inf"))
        return torch.softmax(scores, dim=-1) @ v


batch_size = 4
heads = 16
length = 1024
head_size = 64

WORKLOADS = [{}, {"batch_size": 7, "heads": 15, "length": 771, "head_size": 45}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 3,
        "heads": 12,
        "length": 1400,
        "head_size": 48,
        "INTERPRETER_SIZES": {"batch_size": 2, "heads": 1, "length": 19, "head_size": 21},
    }
]
INTERPRETER_SIZES = {"batch_size": 1, "heads": 3, "length": 71, "head_size": 19}


def get_inputs():
    return [torch.randn(batch_size, heads, length, head_size) for _ in range(3)]


def get_init_inputs():
    return []
