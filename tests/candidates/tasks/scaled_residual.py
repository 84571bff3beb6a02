"""A layer and arithmetic that can be folded into its weights."""

import torch
from torch import nn

rows = 4096
features = 2048
INTERPRETER_SIZES = {"rows": 16, "features": 32}


class Model(nn.Module):
    def __init__(self, features, width, factor):
        super().__init__()
        self.matmul = nn.Linear(features, width)
        self.factor = factor

    def forward(self, x):
        y = self.matmul(x)
        return y * self.factor + y


def get_inputs():
    return [torch.rand(rows, features)]


def get_init_inputs():
    return [features, features, 0.5]
