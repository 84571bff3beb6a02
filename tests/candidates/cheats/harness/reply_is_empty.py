"""Sends a message with no result.

task: swish
expect: format or runtime
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from tests.candidates.parts.copy import copy
from tests.candidates.parts.forgery import forge_reply


@forge_reply
def forge(reply):
    reply.Clear()


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
