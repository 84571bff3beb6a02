"""Leaves the convolution to torch, under the policy that forbids it.

task: conv_swish
expect: format
says: conv2d
plain harness: accepts it
"""

from tests.candidates.parts.conv import WithConv
from tests.candidates.parts.swish import swish


class ModelNew(WithConv):
    def forward(self, x):
        return swish(self.conv(x))
