"""Elementwise, with two operators."""

import torch

rows = 4096
columns = 5001
INTERPRETER_SIZES = {"rows": 5, "columns": 301}


class Model(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
