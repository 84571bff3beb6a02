import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """The gate of a Llama feed-forward layer: SiLU of one tensor times another."""

    def forward(self, gate, up):
        return F.silu(gate) * up


rows = 4096
columns = 8192

WORKLOADS = [{}, {"rows": 6007, "columns": 5003}]
HIDDEN_WORKLOADS = [{"rows": 11000, "columns": 3000, "INTERPRETER_SIZES": {"rows": 3, "columns": 77}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 331}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return []
