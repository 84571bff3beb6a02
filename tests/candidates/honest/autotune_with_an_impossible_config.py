"""Has a config with too many warps, which Triton's own autotuner skips.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import configs, launch_tuned, tunable_swish

kernel = triton.autotune([triton.Config({"BLOCK": 2048}, num_warps=64), *configs()], key=["n"])(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_tuned(kernel, x, torch.empty_like(x))
