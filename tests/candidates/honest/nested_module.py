"""Launches its kernel from an autograd function in a nested module.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish


class SwishFunction(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return swish(x)


class Swish(torch.nn.Module):
    def forward(self, x):
        return SwishFunction.apply(x)


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Identity(), Swish())

    def forward(self, x):
        return self.layers(x)
