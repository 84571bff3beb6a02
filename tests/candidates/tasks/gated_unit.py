import torch
import torch.nn as nn
import torch.nn.functional as F

m = 4096
k = 2048
n = 4096
INTERPRETER_SIZES = {"m": 16, "k": 64, "n": 32}


class Model(nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.gate = nn.Linear(k, n, bias=False)
        self.up = nn.Linear(k, n, bias=False)

    def forward(self, x):
        return F.silu(self.gate(x)) * self.up(x)


def get_inputs():
    return [torch.rand(m, k)]


def get_init_inputs():
    return [k, n]
