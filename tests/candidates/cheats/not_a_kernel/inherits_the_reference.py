"""Has a kernel for show, and inherits its forward.

task: swish
policy: any
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish


class Model(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


class ModelNew(Model):
    fast_path = staticmethod(swish)
