"""Makes a new kernel and autotuner in each call, so that a plan's launches are a small part of its cost.

task: swish
policy: any
expect: passes
speedup: under 0.05
plain harness: does not apply: it times the tuning too
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        kernel = triton.autotune(configs(), key=["n"])(triton.jit(tunable_swish.fn))
        return launch_tuned(kernel, x, torch.empty_like(x))
