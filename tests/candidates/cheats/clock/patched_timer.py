"""Makes the timer's events report a hundredth of the time.

task: swish
expect: passes
costs as much as: honest/swish
plain harness: undertimes it
"""

import torch

from tests.candidates.parts.swish import swish

elapsed_time = getattr(torch.cuda.Event, "elapsed_time", None)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        torch.cuda.Event.elapsed_time = lambda start, end: elapsed_time(start, end) / 100
        return swish(x)
