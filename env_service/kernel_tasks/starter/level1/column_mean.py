import torch
import torch.nn as nn


class Model(nn.Module):
    """Averages each column."""

    def forward(self, x):
        return x.mean(dim=0)


rows = 6000
columns = 16384

WORKLOADS = [{}, {"rows": 4099, "columns": 23003}]
HIDDEN_WORKLOADS = [{"rows": 9000, "columns": 10600, "INTERPRETER_SIZES": {"rows": 37, "columns": 19}}]
INTERPRETER_SIZES = {"rows": 131, "columns": 71}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return []
