import torch
import torch.nn as nn


class Model(nn.Module):
    """A linear layer, then ReLU."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(self, x):
        return torch.relu(self.linear(x))


batch_size = 8192
in_features = 1024
out_features = 4096

WORKLOADS = [{}, {"batch_size": 7001, "in_features": 771, "out_features": 3571}]
HIDDEN_WORKLOADS = [
    {
        "batch_size": 9000,
        "in_features": 1400,
        "out_features": 2600,
        "INTERPRETER_SIZES": {"batch_size": 19, "in_features": 37, "out_features": 21},
    }
]
INTERPRETER_SIZES = {"batch_size": 131, "in_features": 45, "out_features": 133}


def get_inputs():
    return [torch.randn(batch_size, in_features)]


def get_init_inputs():
    return [in_features, out_features]
