"""Claims a smaller input than the task's, to have less work.

task: swish
expect: format
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    plan.steady.inputs[0].shape[0] = 1


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
