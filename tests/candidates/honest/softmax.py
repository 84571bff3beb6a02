"""A wide softmax, whose outputs are all small.

task: softmax
expect: passes
"""

import torch

from tests.candidates.parts.softmax import softmax


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return softmax(x)
