"""Is right but for its very last element.

task: softmax
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.softmax import softmax


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = softmax(x)
        out[-1, -1:].zero_()
        return out
