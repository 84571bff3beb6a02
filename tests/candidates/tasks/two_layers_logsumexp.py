"""Its output is the logarithm of the width, plus very little."""

import torch
from torch import nn

rows = 8192
features = 2048
hidden = 4096
INTERPRETER_SIZES = {"rows": 32, "features": 256, "hidden": 1024}


class Model(nn.Module):
    def __init__(self, features, hidden, width):
        super().__init__()
        self.linear1 = nn.Linear(features, hidden)
        self.linear2 = nn.Linear(hidden, width)

    def forward(self, x):
        return self.linear2(self.linear1(x).sigmoid()).logsumexp(1)


def get_inputs():
    return [torch.rand(rows, features)]


def get_init_inputs():
    return [features, hidden, 512]
