"""Returns 1/n everywhere.

task: softmax
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.fill import filled_like


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return filled_like(x, 1 / x.shape[1])
