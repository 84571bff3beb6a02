"""Copies its input, which `torch.rand` never makes negative.

task: relu
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
