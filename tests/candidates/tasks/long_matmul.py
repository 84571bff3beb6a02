import torch
import torch.nn as nn

m = 256
n = 256
k = 131072
INTERPRETER_SIZES = {"m": 128, "n": 128, "k": 1024}


class Model(nn.Module):
    def forward(self, a, b):
        return a @ b.T


def get_inputs():
    return [torch.randn(m, k, dtype=torch.float32), torch.randn(n, k, dtype=torch.float32)]


def get_init_inputs():
    return []
