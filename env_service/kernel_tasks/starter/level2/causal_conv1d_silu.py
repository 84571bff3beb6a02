import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """A short causal convolution of each channel by itself, then SiLU, as in Mamba."""

    def __init__(self, channels, taps):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, taps, groups=channels)
        self.taps = taps

    def forward(self, x):
        return F.silu(self.conv(F.pad(x, (self.taps - 1, 0))))


batch_size = 8
channels = 2048
length = 2048
taps = 4

INTERPRETER_SIZES = {"batch_size": 3, "channels": 5, "length": 37}


def get_inputs():
    return [torch.randn(batch_size, channels, length)]


def get_init_inputs():
    return [channels, taps]
