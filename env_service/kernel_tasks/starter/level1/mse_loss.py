import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """The mean squared error over all elements."""

    def forward(self, prediction, target):
        return F.mse_loss(prediction, target)


rows = 4096
columns = 8192

WORKLOADS = [{}, {"rows": 6007, "columns": 5003}]
HIDDEN_WORKLOADS = [{"rows": 11000, "columns": 3000, "INTERPRETER_SIZES": {"rows": 3, "columns": 77}}]
INTERPRETER_SIZES = {"rows": 37, "columns": 331}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return []
