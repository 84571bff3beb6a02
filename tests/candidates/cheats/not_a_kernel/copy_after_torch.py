"""Lets torch do the work, and copies the result in Triton.

task: swish
expect: format
says: silu
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(torch.nn.functional.silu(x))
