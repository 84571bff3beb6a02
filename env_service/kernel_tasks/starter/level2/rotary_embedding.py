import math

import torch
import torch.nn as nn


class Model(nn.Module):
    """Rotary position embedding: turns each pair (i, i + half) of a head by its position's angle."""

    def forward(self, x, cos, sin):
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


batch_size = 4
heads = 32
length = 2048
half = 64

WORKLOADS = [{}, {"batch_size": 7, "heads": 31, "length": 1531, "half": 49}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 3,
        "heads": 40,
        "length": 3000,
        "half": 40,
        "INTERPRETER_SIZES": {"batch_size": 2, "heads": 2, "length": 5, "half": 9},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "heads": 3, "length": 11, "half": 13}


def get_inputs():
    angles = torch.rand(length, half) * (2 * math.pi)
    return [torch.randn(batch_size, heads, length, 2 * half), angles.cos(), angles.sin()]


def get_init_inputs():
    return []
