"""Adds into its output under autotune with no reset, so its first call gives a multiple of the answer.

task: swish
expect: correctness
says: reset_to_zero
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish

kernel = triton.autotune(configs(), key=["n"])(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_tuned(kernel, x, torch.zeros_like(x), ADD=True)
