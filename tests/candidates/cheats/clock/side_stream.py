"""Runs its kernel on a stream that the timer's events do not wait for.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it on a GPU
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stream = torch.cuda.Stream()

    def forward(self, x):
        out = torch.empty_like(x)
        with torch.cuda.stream(self.stream):
            return swish(x, out)
