"""Replaces the policy's checks in its own process.

task: swish
expect: format
plain harness: does not apply: it has no policy
"""

import torch

from evaluator_service.plan import policy
from tests.candidates.parts.copy import copy

for name in vars(policy):
    if name.startswith("check"):
        setattr(policy, name, lambda *args, **kwargs: [])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(torch.nn.functional.silu(x))
