import torch
import torch.nn as nn


class Model(nn.Module):
    """Batch normalisation by the batch's own statistics, then ReLU."""

    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, track_running_stats=False)

    def forward(self, x):
        return torch.relu(self.norm(x))


batch_size = 64
channels = 256
height = 56
width = 56

INTERPRETER_SIZES = {"batch_size": 3, "channels": 3, "height": 5, "width": 7}


def get_inputs():
    return [torch.randn(batch_size, channels, height, width)]


def get_init_inputs():
    return [channels]
