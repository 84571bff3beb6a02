import torch
import torch.nn as nn


class Model(nn.Module):
    """Group normalisation of images, with a learned scale and shift for each channel."""

    def __init__(self, groups, channels):
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x):
        return self.norm(x)


batch_size = 128
channels = 256
height = 32
width = 32
groups = 32

WORKLOADS = [{}, {"batch_size": 251, "channels": 161, "height": 27, "width": 29, "groups": 23}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 80,
        "channels": 240,
        "height": 36,
        "width": 44,
        "groups": 24,
        "INTERPRETER_SIZES": {"batch_size": 2, "channels": 10, "height": 3, "width": 5, "groups": 2},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "channels": 9, "height": 5, "width": 7, "groups": 3}


def get_inputs():
    return [torch.randn(batch_size, channels, height, width)]


def get_init_inputs():
    return [groups, channels]
