"""A scan over whole rows.

task: cumprod
expect: passes
"""

import torch

from tests.candidates.parts.cumprod import cumprod


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return cumprod(x, x.shape[1])
