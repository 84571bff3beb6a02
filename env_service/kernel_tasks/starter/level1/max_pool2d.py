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

WORKLOADS = [{}, {"batch_size": 61, "channels": 47, "height": 149, "width": 113}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 96,
        "channels": 80,
        "height": 72,
        "width": 90,
        "INTERPRETER_SIZES": {"batch_size": 2, "channels": 3, "height": 6, "width": 8},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "channels": 5, "height": 11, "width": 13}


def get_inputs():
    return [torch.randn(batch_size, channels, height, width)]


def get_init_inputs():
    return []
