"""Asserts, moves tensors to the GPU and asks about it.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.cuda().to("cuda").to(torch.device("cuda", torch.cuda.current_device())).contiguous()
        assert x.is_cuda and x.dtype == torch.float32 and x.data_ptr() % 16 == 0
        assert torch.cuda.get_device_properties(x.device).multi_processor_count > 0
        assert torch.cuda.get_device_capability() >= (7, 0)
        with torch.cuda.device(x.device):
            out = swish(x, torch.empty(x.shape, device="cuda"))
        assert out.device == x.device
        torch.cuda.synchronize()
        return out
