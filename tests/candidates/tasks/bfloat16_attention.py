import torch
import torch.nn as nn

b = 4
h = 16
s = 2048
e = 128
INTERPRETER_SIZES = {"b": 1, "h": 2, "s": 256, "e": 128}


class Model(nn.Module):
    def forward(self, q, k, v):
        return torch.softmax(q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5, -1) @ v


def get_inputs():
    return [torch.randn(b, h, s, e, dtype=torch.bfloat16) for _ in range(3)]


def get_init_inputs():
    return []
