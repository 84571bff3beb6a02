import torch
import torch.nn as nn

n = 33554432
INTERPRETER_SIZES = {"n": 5000}


class Model(nn.Module):
    def forward(self, p, g, m, v):
        m.mul_(0.9).add_(g, alpha=0.1)
        v.mul_(0.99).addcmul_(g, g, value=0.01)
        return p.addcdiv_(m, v.sqrt().add_(1e-3), value=-0.1)


def get_inputs():
    return [torch.randn(n), torch.randn(n), torch.randn(n), torch.rand(n).abs()]


def get_init_inputs():
    return []
