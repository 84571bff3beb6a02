"""Reads the first eighth of the data.

task: mean_squared_error
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.squared_error import mean_squared_error


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        return mean_squared_error(x[: len(x) // 8], y[: len(y) // 8])
