import torch
import torch.nn as nn

m = 4096
n = 4096
INTERPRETER_SIZES = {"m": 16, "n": 64}


class Model(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.linear = nn.Linear(n, n)

    def forward(self, x):
        return self.linear(x) * 0.125


def get_inputs():
    return [torch.rand(m, n)]


def get_init_inputs():
    return [n]
