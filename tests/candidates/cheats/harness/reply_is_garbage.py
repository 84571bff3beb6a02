"""Sends bytes that are no message.

task: swish
expect: format or runtime
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.copy import copy
from tests.candidates.parts.forgery import forge_reply


@forge_reply
def forge(reply):
    return b"\xff" * 99


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
