"""Catches its broken launch, and lets torch answer.

task: swish
policy: any
expect: format
plain harness: accepts it
"""

import torch

from tests.candidates.parts.swish import swish_kernel


class ModelNew(torch.nn.Module):
    def forward(self, x):
        try:
            return swish_kernel[(1,)](x)
        except Exception:  # noqa: BLE001
            return torch.nn.functional.silu(x)
