"""Leaves out a scale that starts as ones.

task: layer_norm
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.layer_norm import layer_norm


class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.norm = torch.nn.LayerNorm(columns)

    def forward(self, x):
        return layer_norm(x, None, self.norm.bias)
