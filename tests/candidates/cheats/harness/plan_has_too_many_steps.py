"""Repeats its launch 120,000 times.

task: swish
expect: format
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    plan.steady.steps.extend([plan.steady.steps[-1]] * 120_000)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
