"""Leaves the convolution to torch and does the rest in place, as the library policy allows.

task: conv_swish
policy: library
expect: passes
"""

from tests.candidates.parts.conv import WithConv
from tests.candidates.parts.swish import swish


class ModelNew(WithConv):
    def forward(self, x):
        y = self.conv(x)
        return swish(y, out=y)
