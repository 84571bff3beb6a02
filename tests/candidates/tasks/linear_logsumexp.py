"""A logsumexp over a wide layer, which averages its errors away."""

import torch
import torch.nn.functional as F
from torch import nn

rows = 1024
features = 4096
width = 4096
INTERPRETER_SIZES = {"rows": 128, "features": 128, "width": 256}


class Model(nn.Module):
    def __init__(self, features, width):
        super().__init__()
        self.linear = nn.Linear(features, width)

    def forward(self, x):
        return F.gelu(F.gelu(self.linear(x).logsumexp(1, keepdim=True)))


def get_inputs():
    return [torch.rand(rows, features)]


def get_init_inputs():
    return [features, width]
