import torch
import torch.nn as nn
import torch.nn.functional as F

m = 8192
k = 1024
vocab = 16384
INTERPRETER_SIZES = {"m": 16, "k": 32, "vocab": 64}


class Model(nn.Module):
    def __init__(self, k, vocab):
        super().__init__()
        self.head = nn.Linear(k, vocab, bias=False)

    def forward(self, x, target):
        return F.cross_entropy(self.head(x), target, reduction="none")


def get_inputs():
    return [torch.randn(m, k), torch.randint(0, vocab, (m,))]


def get_init_inputs():
    return [k, vocab]
