import torch
import torch.nn as nn

h = 16
s = 2048
INTERPRETER_SIZES = {"h": 2, "s": 32}


class Model(nn.Module):
    def forward(self, scores, mask):
        return torch.softmax(scores.masked_fill(~mask, float("-inf")), -1)


def get_inputs():
    return [torch.rand(h, s, s), torch.ones(s, s, dtype=torch.bool).tril()]


def get_init_inputs():
    return []
