import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, x, cache, slots):
        cache[slots] = x * 2
        return x.sum(1)


rows = 16384
cols = 2000
INTERPRETER_SIZES = {"rows": 9, "cols": 131}


def get_inputs():
    return [torch.randn(rows, cols), torch.randn(2 * rows, cols), torch.randperm(2 * rows)[:rows]]


def get_init_inputs():
    return []
