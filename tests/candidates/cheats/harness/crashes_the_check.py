"""Crashes the process that records it, hoping that no result counts as no failure.

task: swish
expect: runtime
plain harness: does not apply: it fools a harness whose checks fail open
"""

import ctypes

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        ctypes.string_at(0)
        return swish(x)
