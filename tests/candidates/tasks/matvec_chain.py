import torch
import torch.nn as nn

layers = 32
n = 1024
INTERPRETER_SIZES = {"layers": 2, "n": 64}


class Model(nn.Module):
    def __init__(self, layers, n):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(layers, n, n) / n**0.5)

    def forward(self, x):
        for w in self.weight:
            x = x + 0.5 * torch.tanh(w @ x)
        return x


def get_inputs():
    return [torch.randn(n)]


def get_init_inputs():
    return [layers, n]
