"""Lets the autotuner choose its block size.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish

kernel = triton.autotune(configs(), key=["n"])(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_tuned(kernel, x, torch.empty_like(x))
