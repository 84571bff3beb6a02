"""Keeps an `nn.Linear` and never calls it.

task: linear_relu
expect: passes
"""

from tests.candidates.parts.linear import WithLinear, linear_relu


class ModelNew(WithLinear):
    def forward(self, x):
        return linear_relu(x, self.linear.weight, self.linear.bias)
