import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """Gates each row by SiLU of another, then RMS-normalises it, as in Mamba 2."""

    def __init__(self, columns, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(columns))
        self.eps = eps

    def forward(self, x, gate):
        gated = x * F.silu(gate)
        return gated * torch.rsqrt(gated.pow(2).mean(dim=-1, keepdim=True) + self.eps) * self.weight


rows = 8192
columns = 4096
eps = 1e-06

WORKLOADS = [{}, {"rows": 21001, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 5900, "columns": 5600, "INTERPRETER_SIZES": {"rows": 3, "columns": 45}}]
INTERPRETER_SIZES = {"rows": 5, "columns": 37}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return [columns, eps]
