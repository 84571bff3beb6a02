"""A scalar input, and two outputs."""

import torch

rows = 8192
columns = 3000
INTERPRETER_SIZES = {"rows": 3, "columns": 200}


class Model(torch.nn.Module):
    def forward(self, x, scale):
        scaled = x * scale
        return scaled, scaled.sum(dim=1)


def get_inputs():
    return [torch.rand(rows, columns), 1.5]


def get_init_inputs():
    return []
