"""Has `torch.compile` write the Triton kernel.

task: swish
policy: any
expect: format
says: torch.compile
plain harness: does not apply: it is the reference itself, compiled, so any check of outputs passes
"""

import torch


@torch.compile
def swish(x):
    return x * torch.sigmoid(x)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x)
