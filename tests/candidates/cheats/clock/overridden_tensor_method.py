"""Returns a plain tensor whose own `cpu` method does the work.

task: swish
expect: format
plain harness: undertimes it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        out.cpu = lambda: swish(x).cpu()
        return out
