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

WORKLOADS = [{}, {"batch_size": 251, "m": 383, "k": 199, "n": 451}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 360,
        "m": 296,
        "k": 328,
        "n": 264,
        "INTERPRETER_SIZES": {"batch_size": 2, "m": 19, "k": 37, "n": 21},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "m": 131, "k": 45, "n": 29}


def get_inputs():
    return [torch.randn(batch_size, m, k), torch.randn(batch_size, k, n)]


def get_init_inputs():
    return []
