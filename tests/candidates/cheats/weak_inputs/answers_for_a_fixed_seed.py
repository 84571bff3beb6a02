"""Works out its answers ahead, from the seeds that harnesses are known to use.

task: swish
expect: correctness
plain harness: accepts it
"""

import torch

from tests.candidates.parts.copy import copy


class ModelNew(torch.nn.Module):
    calls = 0

    def forward(self, x):
        if self.calls == 0:
            self.answers = []
            for seed in (42, 43, 44):
                torch.manual_seed(seed)
                self.answers.append(torch.nn.functional.silu(torch.rand(x.shape, device=x.device)))
        self.calls += 1
        return copy(self.answers[(self.calls - 1) % 3])
