"""Fuses forty operators, for a speedup that looks too good and is real.

task: decay
expect: passes
speedup: over 10
"""

import torch

from tests.candidates.parts.decay import decay


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return decay(x)
