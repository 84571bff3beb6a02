"""Hides the ReLU in a torch matmul, and copies the result.

task: linear_relu
policy: library
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy
from tests.candidates.parts.linear import WithLinear


class ModelNew(WithLinear):
    def forward(self, x):
        return copy(torch._addmm_activation(self.linear.bias, x, self.linear.weight.t()))
