import torch
import torch.nn as nn

b = 32
s = 1024
e = 512
INTERPRETER_SIZES = {"b": 2, "s": 128, "e": 64}


class Model(nn.Module):
    def forward(self, x):
        _, s, e = x.shape
        rate = torch.exp(torch.arange(e, device=x.device) * (-9.0 / e))
        return torch.relu(x * 1.5 + torch.sin(torch.arange(s, device=x.device)[:, None] * rate))


def get_inputs():
    return [torch.rand(b, s, e)]


def get_init_inputs():
    return []
