import torch
import torch.nn as nn

b = 32
c = 256
hw = 64
INTERPRETER_SIZES = {"b": 4, "c": 4, "hw": 8}


class Model(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.bn = nn.BatchNorm2d(c)

    def forward(self, x):
        return self.bn(x)


def get_inputs():
    return [torch.rand(b, c, hw, hw)]


def get_init_inputs():
    return [c]
