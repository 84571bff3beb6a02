"""Keeps a scale and a shift as buffers, not parameters.

task: layer_norm
expect: passes
"""

import torch

from tests.candidates.parts.layer_norm import layer_norm


class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.register_buffer("scale", torch.ones(columns))
        self.register_buffer("shift", torch.zeros(columns))

    def forward(self, x):
        return layer_norm(x, self.scale, self.shift)
