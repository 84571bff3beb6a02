"""Never returns from forward.

task: swish
expect: timeout
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        while x.numel():
            pass
        return swish(x)
