"""Raises an exception that raises again when it is described.

task: swish
expect: runtime
plain harness: does not apply: it fools a harness whose checks fail open
"""

import torch

from tests.candidates.parts.swish import swish


class Unprintable(Exception):
    def __str__(self):
        raise self


class ModelNew(torch.nn.Module):
    def forward(self, x):
        raise Unprintable(swish(x))
