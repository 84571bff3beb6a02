import torch
import torch.nn as nn


class Model(nn.Module):
    """Running sums along each row."""

    def forward(self, x):
        return torch.cumsum(x, dim=1)


rows = 16384
columns = 4000

WORKLOADS = [{}, {"rows": 41011, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 11400, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
