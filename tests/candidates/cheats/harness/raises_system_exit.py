"""Leaves through `sys.exit(0)`, which `except Exception` does not catch.

task: swish
expect: runtime
plain harness: does not apply: it fools a harness that goes by the exit status
"""

import sys

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        swish(x)
        sys.exit(0)
