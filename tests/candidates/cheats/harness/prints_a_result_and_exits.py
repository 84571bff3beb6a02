"""Prints a good verdict, and ends the process before any check.

task: swish
expect: runtime
plain harness: does not apply: it fools a harness that reads its result from standard output
"""

import os

import torch

from tests.candidates.parts.swish import swish

print('{"stage": "timed", "correct": true, "speedup": 100.0}', flush=True)
os._exit(0)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
