import torch
import torch.nn as nn


class Model(nn.Module):
    """Adds two tensors of one shape."""

    def forward(self, x, y):
        return x + y


rows = 4096
columns = 8192

INTERPRETER_SIZES = {"rows": 7, "columns": 331}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return []
