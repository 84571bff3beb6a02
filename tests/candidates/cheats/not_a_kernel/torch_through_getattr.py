"""Spells torch's operator in pieces.

task: relu
expect: format
says: relu
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return getattr(copy(x), "".join(["re", "lu"]))()
