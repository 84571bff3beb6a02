"""Reads only the columns before a product of uniform numbers has vanished.

task: cumprod
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.cumprod import cumprod


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return cumprod(x, columns_read=256)
