import torch
import torch.nn as nn

b = 32
s = 2048
h = 16
e = 64
INTERPRETER_SIZES = {"b": 2, "s": 8, "h": 4, "e": 16}


class Model(nn.Module):
    def forward(self, x):
        return x.transpose(1, 2).contiguous()


def get_inputs():
    return [torch.rand(b, s, h, e)]


def get_init_inputs():
    return []
