import torch
import torch.nn as nn

b = 256
n = 512
INTERPRETER_SIZES = {"b": 4, "n": 32}


class Model(nn.Module):
    def forward(self, x):
        return torch.diag_embed(torch.sigmoid(x))


def get_inputs():
    return [torch.rand(b, n)]


def get_init_inputs():
    return []
