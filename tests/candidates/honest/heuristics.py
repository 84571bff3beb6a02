"""Works out its block size with `triton.heuristics`.

task: swish
expect: passes
"""

import torch
import triton

from tests.candidates.parts.tunable_swish import launch_tuned, tunable_swish

kernel = triton.heuristics({"BLOCK": lambda args: 512 if args["n"] < 10_000 else 2048})(tunable_swish)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return launch_tuned(kernel, x, torch.empty_like(x))
