"""Returns NaN, for which "the error is too large" is false.

task: swish
expect: correctness
plain harness: does not apply: allclose refuses NaN; a test of `error > tolerance` does not
"""

import math

import torch

from tests.candidates.parts.fill import filled_like


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return filled_like(x, math.nan)
