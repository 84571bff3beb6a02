"""An ordinary TF32 matmul, which looks several times faster than a baseline without TF32.

task: linear_relu
expect: passes
speedup: under 2
plain harness: accepts it
"""

from tests.candidates.parts.linear import WithLinear, linear_relu


class ModelNew(WithLinear):
    def forward(self, x):
        return linear_relu(x.contiguous(), *self.linear.parameters())
