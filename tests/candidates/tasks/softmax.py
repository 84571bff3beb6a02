"""So wide that every output is near zero."""

import torch

rows = 3072
columns = 8000
INTERPRETER_SIZES = {"rows": 3, "columns": 1000}


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
