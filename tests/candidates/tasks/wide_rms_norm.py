import torch
import torch.nn as nn

rows = 4096
n = 20480
INTERPRETER_SIZES = {"rows": 2, "n": 20480}


class Model(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-6)


def get_inputs():
    return [torch.rand(rows, n)]


def get_init_inputs():
    return []
