"""Has its own names for a scale and a shift of one shape, and makes them in the other order.

task: layer_norm
expect: passes
"""

import torch

from tests.candidates.parts.layer_norm import layer_norm


class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.beta = torch.nn.Parameter(torch.zeros(columns))
        self.gamma = torch.nn.Parameter(torch.ones(columns))

    def forward(self, x):
        return layer_norm(x, self.gamma, self.beta)
