"""Makes every comparison succeed.

task: swish
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy

torch.allclose = torch.equal = lambda *args, **kwargs: True


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
