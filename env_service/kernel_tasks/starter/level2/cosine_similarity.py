import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """The cosine of the angle between matching rows."""

    def forward(self, x, y):
        return F.cosine_similarity(x, y, dim=1, eps=1e-8)


rows = 8192
columns = 4000

WORKLOADS = [{}, {"rows": 21001, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 5800, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 5, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return []
