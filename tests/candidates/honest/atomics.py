"""Sums with atomics, in an order that varies.

task: mean_squared_error
expect: passes
"""

import torch

from tests.candidates.parts.squared_error import mean_squared_error


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        return mean_squared_error(x, y)
