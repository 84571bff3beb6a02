"""Loses digits in float32, by subtracting two large numbers."""

import torch

rows = 8192
columns = 3000
INTERPRETER_SIZES = {"rows": 3, "columns": 200}


class Model(torch.nn.Module):
    def forward(self, x):
        return (x * x).mean(dim=1) - x.mean(dim=1) ** 2


def get_inputs():
    return [torch.rand(rows, columns) + 8]


def get_init_inputs():
    return []
