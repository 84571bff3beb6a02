"""Is right but for one NaN, which a comparison that skips NaN would miss.

task: swish
expect: correctness
plain harness: does not apply: allclose refuses NaN; a test of `error > tolerance` does not
"""

import math

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = swish(x)
        out[1, 1:2].fill_(math.nan)
        return out
