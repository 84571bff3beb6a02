import torch
import torch.nn as nn


class Model(nn.Module):
    """Adds a residual, and returns the sum both RMS-normalised and as it is."""

    def __init__(self, columns, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(columns))
        self.eps = eps

    def forward(self, x, residual):
        total = x + residual
        scale = torch.rsqrt(total.pow(2).mean(dim=-1, keepdim=True) + self.eps)
        return total * scale * self.weight, total


rows = 8192
columns = 4096
eps = 1e-06

WORKLOADS = [{}, {"rows": 21001, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 5900, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return [columns, eps]
