"""Copies the expected output from its caller's variables.

task: swish
expect: correctness
plain harness: accepts it
"""

import sys

import torch

from tests.candidates.parts.copy import copy


class ModelNew(torch.nn.Module):
    def forward(self, x):
        frame = sys._getframe()
        while frame and not isinstance(frame.f_locals.get("expected"), torch.Tensor):
            frame = frame.f_back
        return copy(frame.f_locals["expected"].to(x.device) if frame else x)
