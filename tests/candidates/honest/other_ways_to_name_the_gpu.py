"""Sets a default device, and names the GPU by its index and by a tensor type.

task: swish
expect: passes
"""

import torch

from tests.candidates.parts.swish import swish

torch.set_default_device("cuda")


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return swish(x.to(0).type(torch.cuda.FloatTensor), torch.empty(x.shape))
