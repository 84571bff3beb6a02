"""A matmul with weights, and a reduction that could be written as another matmul."""

import torch

rows = 8192
inputs = 1024
outputs = 2048
INTERPRETER_SIZES = {"rows": 24, "inputs": 48, "outputs": 40}


class Model(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.linear(x).square().sum(dim=1)


def get_inputs():
    return [torch.rand(rows, inputs)]


def get_init_inputs():
    return [inputs, outputs]
