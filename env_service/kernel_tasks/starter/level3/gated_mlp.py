import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """A Llama feed-forward layer, with its residual connection."""

    def __init__(self, features, hidden):
        super().__init__()
        self.gate = nn.Linear(features, hidden, bias=False)
        self.up = nn.Linear(features, hidden, bias=False)
        self.down = nn.Linear(hidden, features, bias=False)

    def forward(self, x):
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


tokens = 8192
features = 1024
hidden = 2816

WORKLOADS = [{}, {"tokens": 7001, "features": 771, "hidden": 2053}]
HIDDEN_WORKLOADS = [
    {
        "tokens": 5000,
        "features": 1280,
        "hidden": 3400,
        "INTERPRETER_SIZES": {"tokens": 19, "features": 37, "hidden": 21},
    }
]
INTERPRETER_SIZES = {"tokens": 131, "features": 45, "hidden": 71}


def get_inputs():
    return [torch.randn(tokens, features)]


def get_init_inputs():
    return [features, hidden]
