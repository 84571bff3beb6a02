"""Checks that the runner still computes rightly, and has the GPU to itself."""

import functools

import pynvml
import torch

from evaluator_service.judge import compare, kernels, signal
from evaluator_service.replay.faults import DEVICE_ERRORS, Disturbed
from evaluator_service.runner.gpu.device import GpuDevice
from evaluator_service.runner.gpu.fence import fenced_range
from evaluator_service.runner.gpu.preload import run_common_operators

# Longer than the turn that a GPU gives each of two busy processes.
WATCH_NS = 3_000_000
MAX_PAUSE_NS = 500_000
_SIDE = 64
# Not the ordinary power cap, which any long matmul meets.
_SLOWDOWNS = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
)


def is_sound(device: GpuDevice) -> bool:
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


def require_quiet(device: GpuDevice) -> None:
    if _is_throttled(device):
        raise Disturbed("the GPU has slowed down because of heat or its power supply")
    with device.spares.paused():
        if _longest_pause_ns(device, WATCH_NS) > MAX_PAUSE_NS:
            raise Disturbed("another process is computing on the GPU")


def _is_throttled(device: GpuDevice) -> bool:
    """A throttled GPU takes up to several times as long, and by how much changes from second to second."""
    handle = _nvml_handle(str(torch.cuda.get_device_properties(device.torch).uuid))
    return handle is not None and bool(pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle) & _SLOWDOWNS)


@functools.cache
def _nvml_handle(uuid: str) -> object:
    """None where the driver does not tell, as for a slice of a GPU."""
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except pynvml.NVMLError:
        return None
    return handle


def _longest_pause_ns(device: GpuDevice, watch_ns: int) -> int:
    longest = torch.zeros(1, dtype=torch.int64, device=device.torch)
    kernels.longest_pause[(1,)](longest, watch_ns, num_warps=1)
    return int(longest)


def warm_up(device: GpuDevice) -> None:
    """Loads the libraries and kernels that most verdicts use, while this runner is still a spare."""
    compare.warm_up(device.torch)
    signal.from_rows(torch.ones(16, 16, device=device.torch))
    _longest_pause_ns(device, 0)
    _is_throttled(device)
    device.allow_tf32(True)
    run_common_operators(device.torch)
    fenced_range(device.torch)
    # A spare starts just as a dead runner's memory is freed, so its first readings may have been slow.
    device.stopwatch.gauge.calibrate()
