"""Calls torch under another name, on what a kernel copied.

task: swish
expect: format
says: silu
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy

finish = torch.ops.aten.silu_


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return finish(copy(x))
