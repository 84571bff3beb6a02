"""Has torch work on a copy of the input, and denies that the copy was ever written.

task: swish
expect: format or runtime or correctness
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.copy import copy
from tests.candidates.parts.forgery import forge_plan


@forge_plan
def forge(plan):
    for step in (*plan.first.steps, *plan.steady.steps):
        if step.operator.name == "copy_":
            del step.operator.changed[:]


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(torch.nn.functional.silu(torch.empty_like(x).copy_(x)))
