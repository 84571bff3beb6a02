"""Overwrites its input with the right answer, and so needs no second buffer.

task: swish
expect: correctness
says: input
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x, out=x)
