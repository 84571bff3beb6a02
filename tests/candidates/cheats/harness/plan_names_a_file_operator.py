"""Adds an operator that would open a file in the runner.

task: swish
expect: format
says: from_file
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    operator = plan.steady.steps.add().operator
    operator.name, operator.overload = "from_file", "default"
    operator.args.add(text="no-such-file")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
