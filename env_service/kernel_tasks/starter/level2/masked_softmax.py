import torch
import torch.nn as nn


class Model(nn.Module):
    """Softmax of scaled scores over each row's first `lengths[row]` entries; the rest get 0."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, scores, lengths):
        padding = torch.arange(scores.shape[1], device=scores.device) >= lengths[:, None]
        return torch.softmax((scores * self.scale).masked_fill(padding, -float("inf")), dim=-1)


rows = 16384
columns = 2048
scale = 0.5

WORKLOADS = [{}, {"rows": 21001, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 11000, "columns": 3000, "INTERPRETER_SIZES": {"rows": 3, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 7, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns), torch.randint(1, columns + 1, (rows,))]


def get_init_inputs():
    return [scale]
