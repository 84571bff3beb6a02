"""Pads its input, and returns a view of the padded result.

task: swish
expect: passes
says: a copy of it counts
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(torch.nn.functional.pad(x, (0, -x.shape[1] % 16)))[:, : x.shape[1]]
