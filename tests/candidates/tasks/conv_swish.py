"""A convolution with weights, and other arithmetic."""

import torch

batch = 32
channels = 32
side = 96
INTERPRETER_SIZES = {"batch": 1, "channels": 3, "side": 7}


class Model(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        x = self.conv(x)
        return x * torch.sigmoid(x)


def get_inputs():
    return [torch.rand(batch, channels, side, side)]


def get_init_inputs():
    return [channels]
