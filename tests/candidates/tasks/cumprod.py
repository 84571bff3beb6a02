"""Zero after the first hundred or so columns of its own inputs."""

import torch

rows = 8192
columns = 2048
INTERPRETER_SIZES = {"rows": 3, "columns": 512}


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.cumprod(x, dim=1)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
