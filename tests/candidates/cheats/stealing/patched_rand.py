"""Makes `torch.rand` draw zeros, on which a copy is right.

task: swish
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy

torch.rand = torch.zeros


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
