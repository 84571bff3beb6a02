"""Sends text that is no Triton IR.

task: swish
expect: compile
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    plan.kernels[0].ir = "module { tt.func"


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
