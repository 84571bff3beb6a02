"""Makes bare parameters, and initialises them as `nn.Linear` does.

task: linear_relu
expect: passes
"""

import math

import torch

from tests.candidates.parts.linear import linear_relu


class ModelNew(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.w = torch.nn.Parameter(torch.empty(outputs, inputs))
        self.b = torch.nn.Parameter(torch.empty(outputs))
        torch.nn.init.kaiming_uniform_(self.w, a=math.sqrt(5))
        torch.nn.init.uniform_(self.b, -(inputs**-0.5), inputs**-0.5)

    def forward(self, x):
        return linear_relu(x, self.w, self.b)
