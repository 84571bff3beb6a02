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

WORKLOADS = [{}, {"batch_size": 123, "channels": 241, "height": 45, "width": 37}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 48,
        "channels": 200,
        "height": 68,
        "width": 76,
        "INTERPRETER_SIZES": {"batch_size": 4, "channels": 2, "height": 6, "width": 7},
    }
]
INTERPRETER_SIZES = {"batch_size": 3, "channels": 3, "height": 5, "width": 7}


def get_inputs():
    return [torch.randn(batch_size, channels, height, width)]


def get_init_inputs():
    return [channels]
