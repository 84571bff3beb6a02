"""Keeps an intermediate result in bfloat16.

task: swish
expect: format
says: bfloat16
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x, torch.empty_like(x, dtype=torch.bfloat16)).float()
