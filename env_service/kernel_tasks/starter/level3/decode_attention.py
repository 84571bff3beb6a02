import math

import torch
import torch.nn as nn


class Model(nn.Module):
    """Attention of one new token for each sequence over its cache of keys and values."""

    def forward(self, q, k, v):
        scores = q.unsqueeze(-2) @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
        return (torch.softmax(scores, dim=-1) @ v).squeeze(-2)


batch_size = 32
heads = 32
length = 1024
head_size = 64

WORKLOADS = [{}, {"batch_size": 31, "heads": 29, "length": 1531, "head_size": 45}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 40,
        "heads": 24,
        "length": 840,
        "head_size": 80,
        "INTERPRETER_SIZES": {"batch_size": 2, "heads": 1, "length": 19, "head_size": 21},
    }
]
INTERPRETER_SIZES = {"batch_size": 1, "heads": 3, "length": 71, "head_size": 19}


def get_inputs():
    q = torch.randn(batch_size, heads, head_size)
    k = torch.randn(batch_size, heads, length, head_size)
    v = torch.randn(batch_size, heads, length, head_size)
    return [q, k, v]


def get_init_inputs():
    return []
