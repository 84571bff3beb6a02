"""Allocates its output once, so each call overwrites the result of the last.

task: swish
expect: correctness
says: memory that every call shares
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    out = None

    def forward(self, x):
        self.out = swish(x, self.out)
        return self.out
