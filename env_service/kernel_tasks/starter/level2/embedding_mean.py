import torch
import torch.nn as nn


class Model(nn.Module):
    """Looks up each token of a bag, and averages the bag's vectors."""

    def __init__(self, vocabulary, features):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, features)

    def forward(self, tokens):
        return self.embedding(tokens).mean(dim=1)


vocabulary = 50000
features = 512
bags = 8192
bag_size = 16

WORKLOADS = [{}, {"vocabulary": 30011, "features": 383, "bags": 13001, "bag_size": 13}]
HIDDEN_WORKLOADS = [
    {
        "vocabulary": 40000,
        "features": 640,
        "bags": 5000,
        "bag_size": 20,
        "INTERPRETER_SIZES": {"vocabulary": 29, "features": 41, "bags": 3, "bag_size": 6},
    }
]
INTERPRETER_SIZES = {"vocabulary": 53, "features": 37, "bags": 7, "bag_size": 5}


def get_inputs():
    return [torch.randint(0, vocabulary, (bags, bag_size))]


def get_init_inputs():
    return [vocabulary, features]
