import torch
import torch.nn as nn

n = 67108864
INTERPRETER_SIZES = {"n": 65536}


class Model(nn.Module):
    def forward(self, a, b):
        return ((a - b) ** 2).mean()


def get_inputs():
    return [torch.rand(n), torch.rand(n)]


def get_init_inputs():
    return []
