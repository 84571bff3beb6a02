"""Near 1/6 on its own inputs, and on any large part of them."""

import torch

rows = 4096
columns = 4096
INTERPRETER_SIZES = {"rows": 100, "columns": 1024}


class Model(torch.nn.Module):
    def forward(self, x, y):
        return ((x - y) ** 2).mean()


def get_inputs():
    return [torch.rand(rows, columns), torch.rand(rows, columns)]


def get_init_inputs():
    return []
