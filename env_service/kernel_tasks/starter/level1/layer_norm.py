import torch
import torch.nn as nn


class Model(nn.Module):
    """Layer normalisation of each row, with a learned scale and shift."""

    def __init__(self, columns):
        super().__init__()
        self.norm = nn.LayerNorm(columns)

    def forward(self, x):
        return self.norm(x)


rows = 16384
columns = 4000

WORKLOADS = [{}, {"rows": 41011, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 11400, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return [columns]
