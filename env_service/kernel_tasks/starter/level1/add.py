import torch
import torch.nn as nn


class Model(nn.Module):
    """Adds two tensors of one shape."""

    def forward(self, x, y):
        return x + y


rows = 4096
columns = 8192

WORKLOADS = [{}, {"rows": 6007, "columns": 5003}]
HIDDEN_WORKLOADS = [{"rows": 11000, "columns": 3000, "INTERPRETER_SIZES": {"rows": 3, "columns": 77}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 331}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return []
