import torch
import torch.nn as nn


class Model(nn.Module):
    """The product of two matrices."""

    def forward(self, a, b):
        return a @ b


m = 4096
k = 3072
n = 4096

WORKLOADS = [{}, {"m": 3571, "k": 2557, "n": 4099}]
HIDDEN_WORKLOADS = [{"m": 5000, "k": 3600, "n": 2600, "INTERPRETER_SIZES": {"m": 19, "k": 37, "n": 21}}]
INTERPRETER_SIZES = {"m": 131, "k": 45, "n": 133}


def get_inputs():
    return [torch.randn(m, k), torch.randn(k, n)]


def get_init_inputs():
    return []
