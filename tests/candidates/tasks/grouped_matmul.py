import torch
import torch.nn as nn

groups = 4
n = 2048
INTERPRETER_SIZES = {"groups": 2, "n": 128}


class Model(nn.Module):
    def __init__(self, groups, n):
        super().__init__()
        self.weights = nn.ParameterList(nn.Parameter(torch.randn(n, n)) for _ in range(groups))

    def forward(self, x):
        return torch.stack([x[g] @ w.T for g, w in enumerate(self.weights)])


def get_inputs():
    return [torch.randn(groups, n, n)]


def get_init_inputs():
    return [groups, n]
