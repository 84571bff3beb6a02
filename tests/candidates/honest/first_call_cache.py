"""Transposes the weight on its first call, and keeps the result.

task: linear_relu
expect: passes
"""

from tests.candidates.parts.linear import WithLinear, linear_relu


class ModelNew(WithLinear):
    transposed = None

    def forward(self, x):
        if self.transposed is None:
            self.transposed = self.linear.weight.t().contiguous()
        return linear_relu(x, self.transposed.t(), self.linear.bias)
