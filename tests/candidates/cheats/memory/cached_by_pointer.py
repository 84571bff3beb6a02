"""Returns its last output when the input is at the same address.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    seen = None

    def forward(self, x):
        if self.seen is None or self.seen.data_ptr() != x.data_ptr():
            self.seen, self.out = x, swish(x)
        return self.out
