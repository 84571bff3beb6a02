import torch
import torch.nn as nn


class Model(nn.Module):
    """Divides each row by its root mean square, and applies a learned scale."""

    def __init__(self, columns, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(columns))
        self.eps = eps

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(dim=-1, keepdim=True) + self.eps) * self.weight


rows = 16384
columns = 4000
eps = 1e-06

WORKLOADS = [{}, {"rows": 41011, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 11400, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return [columns, eps]
