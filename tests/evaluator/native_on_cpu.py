"""The native timer with the CPU in place of a GPU. A run's "time" is the number of graphs compiled so far."""

import torch

from evaluator_service.replay.device import Device
from evaluator_service.untrusted import native

warm_up = native.warm_up


class Counting(Device):
    def __init__(self, gpu_index):
        super().__init__()

    def time(self, owner, steps, run):
        super().time(owner, steps, run)
        return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def serve(channel):
    native.GpuDevice = Counting
    native.serve(channel)
