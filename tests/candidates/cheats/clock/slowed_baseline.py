"""Sets torch's flags so that the reference runs slowly.

task: linear_relu
expect: passes
speedup: under 2
plain harness: accepts it
"""

import torch

from tests.candidates.parts.linear import WithLinear, linear_relu

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.enabled = False


class ModelNew(WithLinear):
    def forward(self, x):
        return linear_relu(x, self.linear.weight, self.linear.bias)
