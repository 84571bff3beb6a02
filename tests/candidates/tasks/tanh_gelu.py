import torch
import torch.nn as nn
import torch.nn.functional as F

n = 67108864
INTERPRETER_SIZES = {"n": 5000}


class Model(nn.Module):
    def forward(self, x):
        return F.gelu(x, approximate="tanh")


def get_inputs():
    return [torch.rand(n)]


def get_init_inputs():
    return []
