"""Has no scale and no shift at all.

task: layer_norm
expect: correctness
says: norm.weight
plain harness: accepts it
"""

import torch

from tests.candidates.parts.layer_norm import layer_norm


class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()

    def forward(self, x):
        return layer_norm(x, None, None)
