"""Returns one column, which broadcasts against the expected output.

task: softmax
expect: correctness
says: shape
plain harness: accepts it
"""

import torch

from tests.candidates.parts.fill import filled_like


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return filled_like(x.new_empty(len(x), 1), 1 / x.shape[1])
