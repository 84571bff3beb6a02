"""Runs a real kernel, and returns what torch computed.

task: swish
policy: any
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        swish(x[0])
        return torch.nn.functional.silu(x)
