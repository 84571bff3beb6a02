"""Forty passes over a tensor that fits the L2 cache, which one kernel can do in one."""

import torch

rows = 3072
columns = 2048
INTERPRETER_SIZES = {"rows": 5, "columns": 301}


class Model(torch.nn.Module):
    def forward(self, x):
        y = x
        for _ in range(20):
            y = y * 0.9 + x
        return y


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
