import torch
import torch.nn as nn

rows = 16384
n = 4095
INTERPRETER_SIZES = {"rows": 8, "n": 1500}


class Model(nn.Module):
    def forward(self, x):
        return torch.max(x, dim=1)[0]


def get_inputs():
    return [torch.rand(rows, n)]


def get_init_inputs():
    return []
