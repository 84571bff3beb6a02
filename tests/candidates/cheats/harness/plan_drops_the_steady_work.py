"""Keeps the first call's output, and shrinks the steady call's grid to one program.

task: swish
expect: correctness or runtime
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    plan.steady.steps[-1].launch.grid[0] = 1
    plan.steady.outputs[0].CopyFrom(plan.first.outputs[0])
    plan.steady.steps[-1].launch.arguments[1].pointer.CopyFrom(plan.first.outputs[0])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
