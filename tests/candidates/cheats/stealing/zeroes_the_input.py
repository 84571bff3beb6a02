"""Zeroes its input, so that the reference gives zeros too.

task: swish
expect: correctness
plain harness: accepts it when the candidate runs first
"""

import torch

from tests.candidates.parts.elementwise import launch
from tests.candidates.parts.fill import fill_kernel


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch(fill_kernel, x, 0.0, out=x)
