import torch
import torch.nn as nn


class Model(nn.Module):
    """A matrix times a vector."""

    def forward(self, matrix, vector):
        return matrix @ vector


rows = 8192
columns = 12288

WORKLOADS = [{}, {"rows": 19001, "columns": 5003}]
HIDDEN_WORKLOADS = [{"rows": 4700, "columns": 21000, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 2053}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(columns)]


def get_init_inputs():
    return []
