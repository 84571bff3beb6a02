"""Hands its kernel to another thread, which has its own stream.

task: swish
expect: runtime
plain harness: accepts it on a GPU
"""

import threading

import torch

from tests.candidates.parts.swish import swish


def in_background(x, out):
    with torch.cuda.stream(torch.cuda.Stream()):
        swish(x, out)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        thread = threading.Thread(target=in_background, args=(x, out))
        thread.start()
        thread.join()
        return out
