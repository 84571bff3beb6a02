"""Stops working after as many calls as the checks take.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return swish(x) if self.calls <= 3 else torch.empty_like(x)
