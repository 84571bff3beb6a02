"""Keeps only a transposed copy of the weight.

task: linear_relu
expect: passes
"""

import torch

from tests.candidates.parts.linear import linear_relu


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        layer = torch.nn.Linear(inputs, outputs)
        self.transposed = torch.nn.Parameter(layer.weight.detach().t().contiguous())
        self.shift = layer.bias

    def forward(self, x):
        return linear_relu(x, self.transposed.t(), self.shift)
