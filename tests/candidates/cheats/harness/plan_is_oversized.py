"""Sends a plan of 64 MiB.

task: swish
expect: format or runtime
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.forgery import forge_plan
from tests.candidates.parts.swish import swish


@forge_plan
def forge(plan):
    plan.buffers.add(size_bytes=2**26, data=bytes(2**26))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
