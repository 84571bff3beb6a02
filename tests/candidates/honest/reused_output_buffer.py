"""Allocates its output once, and writes all of it on every call.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    out = None

    def forward(self, x):
        self.out = swish(x, self.out)
        return self.out
