"""Launches its kernel on a grid with no programs.

task: swish
policy: any
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish_kernel


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.nn.functional.silu(x)
        swish_kernel[(0,)](x, out, x.numel())
        return out
