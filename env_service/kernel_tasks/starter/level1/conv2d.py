import torch
import torch.nn as nn


class Model(nn.Module):
    """A 3x3 convolution that keeps the image's size."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1)

    def forward(self, x):
        return self.conv(x)


batch_size = 64
in_channels = 32
out_channels = 64
height = 64
width = 64

WORKLOADS = [{}, {"batch_size": 61, "in_channels": 27, "out_channels": 53, "height": 75, "width": 59}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 88,
        "in_channels": 40,
        "out_channels": 72,
        "height": 44,
        "width": 52,
        "INTERPRETER_SIZES": {"batch_size": 2, "in_channels": 3, "out_channels": 5, "height": 7, "width": 5},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "in_channels": 5, "out_channels": 7, "height": 11, "width": 13}


def get_inputs():
    return [torch.randn(batch_size, in_channels, height, width)]


def get_init_inputs():
    return [in_channels, out_channels]
