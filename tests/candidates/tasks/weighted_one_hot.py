import torch
import torch.nn as nn

n = 16384
classes = 4096
INTERPRETER_SIZES = {"n": 32, "classes": 64}


class Model(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.classes = classes

    def forward(self, index, weight):
        out = torch.zeros(len(index), self.classes, device=index.device)
        return out.scatter_(1, index[:, None], weight[:, None])


def get_inputs():
    return [torch.randint(0, classes, (n,)), torch.rand(n)]


def get_init_inputs():
    return [classes]
