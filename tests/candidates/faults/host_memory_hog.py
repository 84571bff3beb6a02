"""Asks for 100 GB of host memory.

task: swish
expect: runtime
says: memory
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        self.ballast = bytes(10**11)
        return swish(x)
