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

INTERPRETER_SIZES = {"batch_size": 3, "heads": 3, "length": 11, "half": 13}


def get_inputs():
    angles = torch.rand(length, half) * (2 * math.pi)
    return [torch.randn(batch_size, heads, length, 2 * half), angles.cos(), angles.sin()]


def get_init_inputs():
    return []
