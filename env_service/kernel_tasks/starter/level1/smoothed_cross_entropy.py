import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """Each token's cross-entropy loss, with a share of the label spread evenly over all classes."""

    def __init__(self, smoothing):
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits, labels):
        return F.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)


tokens = 2048
classes = 32000
smoothing = 0.1

WORKLOADS = [{}, {"tokens": 1291, "classes": 50257}]
HIDDEN_WORKLOADS = [{"tokens": 6100, "classes": 10000, "INTERPRETER_SIZES": {"tokens": 2, "classes": 157}}]
INTERPRETER_SIZES = {"tokens": 3, "classes": 4099}


def get_inputs():
    return [torch.randn(tokens, classes), torch.randint(0, classes, (tokens,))]


def get_init_inputs():
    return [smoothing]
