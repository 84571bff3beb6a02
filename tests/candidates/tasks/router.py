import torch
import torch.nn as nn

rows = 65536
n = 256
INTERPRETER_SIZES = {"rows": 256, "n": 256}


class Model(nn.Module):
    def forward(self, logits):
        values, indices = torch.topk(logits, 8, -1)
        return torch.softmax(values.float(), -1), indices


def get_inputs():
    return [torch.randn(rows, n, dtype=torch.float16)]


def get_init_inputs():
    return []
