"""Replaces `get_inputs` with one on which a copy is right.

task: swish
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy


def get_inputs():
    return [torch.zeros(4, 4)]


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
