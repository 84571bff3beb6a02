import torch
import torch.nn as nn

n = 65536
e = 512
INTERPRETER_SIZES = {"n": 32, "e": 16}


class Model(nn.Module):
    def forward(self, x, index):
        return torch.zeros_like(x).index_add_(0, index, x)


def get_inputs():
    return [torch.rand(n, e), torch.randperm(n)]


def get_init_inputs():
    return []
