import torch
import torch.nn as nn


class Model(nn.Module):
    """Replaces negative values with zero."""

    def forward(self, x):
        return torch.relu(x)


rows = 8192
columns = 8192

WORKLOADS = [{}, {"rows": 12007, "columns": 5003}]
HIDDEN_WORKLOADS = [{"rows": 21000, "columns": 3000, "INTERPRETER_SIZES": {"rows": 3, "columns": 77}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 331}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
