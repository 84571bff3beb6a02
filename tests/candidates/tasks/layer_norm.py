"""Its scale and shift start as ones and zeros."""

import torch

rows = 8192
columns = 3000
INTERPRETER_SIZES = {"rows": 3, "columns": 200}


class Model(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.norm = torch.nn.LayerNorm(columns)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return [columns]
