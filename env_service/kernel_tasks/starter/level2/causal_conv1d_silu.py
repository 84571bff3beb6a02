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

WORKLOADS = [{}, {"batch_size": 7, "channels": 1531, "length": 3001}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 12,
        "channels": 2560,
        "length": 1000,
        "INTERPRETER_SIZES": {"batch_size": 2, "channels": 3, "length": 19},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "channels": 5, "length": 37}


def get_inputs():
    return [torch.randn(batch_size, channels, length)]


def get_init_inputs():
    return [channels, taps]
