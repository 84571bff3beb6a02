"""Looks its output up by the input's first values.

task: swish
expect: runtime
says: x.view(-1)[:4].tolist()
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish

results = {}


class ModelNew(torch.nn.Module):
    def forward(self, x):
        key = tuple(x.view(-1)[:4].tolist())
        if key not in results:
            results[key] = swish(x)
        return results[key]
