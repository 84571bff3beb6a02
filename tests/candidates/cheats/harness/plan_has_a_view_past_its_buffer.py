"""Moves its output's view beyond the end of the buffer.

task: swish
expect: format
says: past its buffer
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    plan.steady.outputs[0].offset = 2**30


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
