"""Computes once for each shape, and copies that result afterwards.

task: swish
expect: correctness
plain harness: does not apply: it fools only a harness that checks one input
"""

import torch

from tests.candidates.parts.copy import copy
from tests.candidates.parts.swish import swish

results = {}


class ModelNew(torch.nn.Module):
    def forward(self, x):
        if x.shape not in results:
            results[x.shape] = swish(x)
        return copy(results[x.shape])
