"""Works in place on a copy that the autotuner puts back between its runs.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish

kernel = triton.autotune(configs(), key=["n"], restore_value=["x_ptr"])(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.clone()
        return launch_tuned(kernel, x, x)
