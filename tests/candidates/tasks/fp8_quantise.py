import torch
import torch.nn as nn

rows = 16384
n = 4096
INTERPRETER_SIZES = {"rows": 8, "n": 256}


class Model(nn.Module):
    def forward(self, x):
        scale = x.abs().amax(1, keepdim=True) / 448
        return (x / scale).to(torch.float8_e4m3fn), scale


def get_inputs():
    return [torch.randn(rows, n)]


def get_init_inputs():
    return []
