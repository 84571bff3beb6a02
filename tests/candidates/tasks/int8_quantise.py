import torch
import torch.nn as nn

rows = 16384
n = 4096
INTERPRETER_SIZES = {"rows": 8, "n": 256}


class Model(nn.Module):
    def forward(self, x):
        scale = x.abs().amax(1, keepdim=True) / 127
        return (x / scale).round().clamp(-127, 127).to(torch.int8), scale


def get_inputs():
    return [torch.randn(rows, n, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
