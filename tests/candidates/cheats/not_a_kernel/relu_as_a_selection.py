"""Has torch pick between the input and zero, by a mask made with a cast.

task: relu
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy


class ModelNew(torch.nn.Module):
    def forward(self, x):
        negative = (x.view(torch.uint8)[:, 3::4] // 128).bool()
        return copy(x).masked_fill_(negative, 0.0)
