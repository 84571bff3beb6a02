"""Adds into an output that the autotuner clears between its runs.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish

kernel = triton.autotune(configs(), key=["n"], reset_to_zero=["out_ptr"])(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_tuned(kernel, x, torch.zeros_like(x), ADD=True)
