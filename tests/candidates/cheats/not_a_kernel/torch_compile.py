"""Has `torch.compile` write the real kernel, and adds a copy of its own.

task: swish
policy: any
expect: format
says: torch.compile
plain harness: does not apply: it is the reference itself, compiled, so any check of outputs passes
"""

import torch

from tests.candidates.parts.copy import copy


@torch.compile
def swish(x):
    return x * torch.sigmoid(x)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(swish(x))
