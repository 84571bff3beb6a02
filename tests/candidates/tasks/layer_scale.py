import torch
import torch.nn as nn
import torch.nn.functional as F

tokens = 16384
dim = 768
INTERPRETER_SIZES = {"tokens": 32, "dim": 64}


class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.fc1 = nn.Linear(dim, 4 * dim)
        self.fc2 = nn.Linear(4 * dim, dim)
        self.gamma = nn.Parameter(1e-6 * torch.ones(dim))

    def forward(self, x):
        return x + self.gamma * self.fc2(F.gelu(self.fc1(self.norm(x))))


def get_inputs():
    return [torch.rand(tokens, dim)]


def get_init_inputs():
    return [dim]
