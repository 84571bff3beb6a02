import torch
import torch.nn as nn


class Model(nn.Module):
    """The products of many pairs of matrices."""

    def forward(self, a, b):
        return torch.bmm(a, b)


batch_size = 256
m = 512
k = 256
n = 384

INTERPRETER_SIZES = {"batch_size": 3, "m": 131, "k": 45, "n": 29}


def get_inputs():
    return [torch.randn(batch_size, m, k), torch.randn(batch_size, k, n)]


def get_init_inputs():
    return []
