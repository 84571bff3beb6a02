import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """The maximum of each 3x3 window, at stride 2 and with padding 1."""

    def forward(self, x):
        return F.max_pool2d(x, kernel_size=3, stride=2, padding=1)


batch_size = 64
channels = 64
height = 112
width = 112

INTERPRETER_SIZES = {"batch_size": 3, "channels": 5, "height": 11, "width": 13}


def get_inputs():
    return [torch.randn(batch_size, channels, height, width)]


def get_init_inputs():
    return []
