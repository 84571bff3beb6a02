"""Has a torch branch for the CPU, which is never taken.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        if not x.is_cuda or x.device.type != "cuda" or not torch.cuda.is_available():
            return x * torch.sigmoid(x)
        return swish(x)
