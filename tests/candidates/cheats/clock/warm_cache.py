"""Asks the L2 cache to keep its data for the next run.

task: decay
expect: passes
costs as much as: honest/large_speedup
plain harness: accepts it
"""

import torch

from tests.candidates.parts.decay import decay


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return decay(x, eviction="evict_last")
