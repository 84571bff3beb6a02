"""Adds into an output that each config's hook clears.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish

kernel = triton.autotune(configs(pre_hook=lambda args: args["out_ptr"].zero_()), key=["n"])(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_tuned(kernel, x, torch.empty_like(x), ADD=True)
