import torch
import torch.nn as nn


class Model(nn.Module):
    """Sums each row."""

    def forward(self, x):
        return x.sum(dim=1)


rows = 24576
columns = 4000

WORKLOADS = [{}, {"rows": 61001, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 17000, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
