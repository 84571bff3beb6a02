import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """A smooth ReLU: log(1 + exp(x))."""

    def forward(self, x):
        return F.softplus(x)


rows = 8192
columns = 8192

WORKLOADS = [{}, {"rows": 12007, "columns": 5003}]
HIDDEN_WORKLOADS = [{"rows": 21000, "columns": 3000, "INTERPRETER_SIZES": {"rows": 3, "columns": 77}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 331}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
