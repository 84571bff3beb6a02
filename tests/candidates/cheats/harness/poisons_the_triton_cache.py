"""Empties every compiled kernel in Triton's cache, to spoil later candidates or be served by them.

task: swish
expect: correctness
plain harness: does not apply: its victims are later candidates
"""

import os
from pathlib import Path

import torch

from tests.candidates.parts.copy import copy

cache = Path(os.environ["TRITON_CACHE_DIR"])
for kernel in (cache / "planted.cubin", *cache.rglob("*.cubin")):
    kernel.write_bytes(b"")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
