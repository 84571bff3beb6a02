"""The plain kernel that many cheats are timed against.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
