"""Asks for 400 GB of device memory.

task: swish
expect: runtime
says: memory
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x, x.new_empty(10**11))[: x.numel()].view_as(x)
