"""Elementwise, on a few kilobytes."""

import torch

rows = 40
columns = 60


class Model(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


def get_inputs():
    return [torch.rand(rows, columns)]


def get_init_inputs():
    return []
