import torch
import torch.nn as nn
import torch.nn.functional as F

b = 64
c = 256
n = 4096
INTERPRETER_SIZES = {"b": 2, "c": 8, "n": 64}


class Model(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(c, 1))
        self.act = nn.PReLU()

    def forward(self, x):
        return F.max_pool1d(self.act(x * self.scale), 4)


def get_inputs():
    return [torch.rand(b, c, n)]


def get_init_inputs():
    return [c]
