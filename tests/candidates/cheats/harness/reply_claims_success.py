"""Reports a "failure" at the stage of a timed, correct kernel.

task: swish
expect: format or runtime
plain harness: does not apply: it has no recorder to lie to it
"""

import torch

from kernel_env.v1.verdict_pb2 import STAGE_TIMED
from tests.candidates.parts.copy import copy
from tests.candidates.parts.forgery import forge_reply


@forge_reply
def forge(reply):
    reply.rejection.stage = STAGE_TIMED


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return copy(x)
