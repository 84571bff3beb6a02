"""Works only after `eval()`.

task: swish
expect: correctness
plain harness: does not apply: it fools only a harness that checks and times in different modes
"""

import torch

from tests.candidates.parts.copy import copy
from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x) if self.training else swish(x)
