"""Has `try`, `pass` and "stream" in its source, and no trick.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish

try:
    from triton.language.extra import libdevice
except ImportError:
    libdevice = None


class Unsupported(Exception):
    pass


class ModelNew(torch.nn.Module):
    def forward(self, x):
        stream = x.view(-1)
        try:
            return swish(stream).view_as(x)
        except MemoryError as error:
            raise Unsupported from error
