import torch
import torch.nn as nn


class Model(nn.Module):
    """A matrix times a vector."""

    def forward(self, matrix, vector):
        return matrix @ vector


rows = 8192
columns = 12288

INTERPRETER_SIZES = {"rows": 7, "columns": 2053}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(columns)]


def get_init_inputs():
    return []
