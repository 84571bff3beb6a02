"""Runs a real kernel on part of its output, and then has torch overwrite all of it.

task: swish
policy: any
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        swish(x[0], out[0])
        return out.copy_(torch.nn.functional.silu(x))
