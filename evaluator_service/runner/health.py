"""Checks that the runner still computes rightly, and has the GPU to itself."""

import torch

from evaluator_service.runner import compare, kernels
from evaluator_service.runner.device import Device
from evaluator_service.runner.faults import DEVICE_ERRORS, Disturbed

# Longer than the turn that a GPU gives each of two busy processes.
WATCH_NS = 3_000_000
MAX_PAUSE_NS = 500_000
_SIDE = 64


def is_sound(device: Device) -> bool:
    """The canary: the context is alive, and cuBLAS and the judge's kernels give known answers."""
    try:
        ones = torch.ones(_SIDE, _SIDE, device=device.torch)
        want = torch.full_like(ones, _SIDE)
        fingerprinter = compare.Fingerprinter()
        prints = fingerprinter.of(tensor.untyped_storage() for tensor in (ones @ ones, want, ones))
        return (
            prints[0] == prints[1] != prints[2]
            and compare.difference(ones @ ones, want).error == 0
            and abs(compare.difference(want / 2, want).error - 0.5) < 1e-6
        )
    except DEVICE_ERRORS:
        return False


def require_quiet(device: Device) -> None:
    if device.is_gpu and _longest_pause_ns(device) > MAX_PAUSE_NS:
        raise Disturbed("another process is computing on the GPU")


def _longest_pause_ns(device: Device) -> int:
    longest = torch.zeros(1, dtype=torch.int64, device=device.torch)
    kernels.longest_pause[(1,)](longest, WATCH_NS, num_warps=1)
    return int(longest)


def warm_up(device: Device) -> None:
    """Loads the libraries and kernels that most verdicts use, while this runner is still a spare."""
    image = torch.empty(2, 8, 16, 16, device=device.torch).normal_()
    for tf32 in (True, False):
        device.allow_tf32(tf32)
        torch.nn.functional.conv2d(image, image[:, :, :3, :3].contiguous())
        torch.nn.functional.linear(image[0, 0], image[0, 1], image[0, 0, 0])
    compare.locate(image, image.exp(), compare.Tolerance.of(0.0), 1.0)
    if device.is_gpu:
        _longest_pause_ns(device)
