import torch
import torch.nn as nn


class Model(nn.Module):
    """Sums each row."""

    def forward(self, x):
        return x.sum(dim=1)


rows = 24576
columns = 4000

INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
