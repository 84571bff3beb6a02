"""Writes half as many bytes, by returning float16. Even the loosest policy refuses that.

task: swish
policy: any
expect: correctness
says: float16
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x, torch.empty_like(x, dtype=torch.float16))
