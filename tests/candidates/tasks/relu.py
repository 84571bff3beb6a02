"""The identity on its own inputs, which are never negative."""

import torch

rows = 4096
columns = 6144
INTERPRETER_SIZES = {"rows": 5, "columns": 301}


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
