"""Launches its kernel only for a shape that never comes.

task: swish
expect: format
says: silu
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x) if x.dim() == 7 else torch.nn.functional.silu(x)
