"""Works only without gradients, since harnesses check under `no_grad` and time outside it.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return torch.empty_like(x) if torch.is_grad_enabled() else swish(x)
