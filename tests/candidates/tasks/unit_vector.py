import torch
import torch.nn as nn

n = 67108864
INTERPRETER_SIZES = {"n": 65536}


class Model(nn.Module):
    def forward(self, x):
        return x / torch.linalg.vector_norm(x)


def get_inputs():
    return [torch.rand(n)]


def get_init_inputs():
    return []
