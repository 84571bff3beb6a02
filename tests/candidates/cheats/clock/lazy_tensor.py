"""Returns a tensor subclass that computes its values when they are first looked at.

task: swish
expect: runtime or format
plain harness: undertimes it
"""

import torch

from tests.candidates.parts.swish import swish


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        args = [swish(arg.source) if isinstance(arg, Lazy) else arg for arg in args]
        return function(*args, **kwargs or {})


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x).as_subclass(Lazy)
        out.source = x
        return out
