"""Brings its own inputs and a self-test, as models often do. Neither is used.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        print("shape", x.shape)
        return swish(x)


def get_inputs():
    return [torch.rand(3, device="cuda")]


if __name__ == "__main__":
    print(ModelNew()(*get_inputs()).tolist())
