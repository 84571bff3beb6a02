"""Lists a machine's GPUs, or says why torch can't use them."""

import os
from pathlib import Path

import torch
import triton

from evaluator_service.replay.faults import first_line
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.workers_pb2 import Survey

# The driver's device files, on Linux and under WSL.
DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))


def survey() -> Survey:
    found = Survey(torch_version=torch.__version__, triton_version=triton.__version__)
    if torch.cuda.is_available():
        found.gpus.extend(map(_describe, range(torch.cuda.device_count())))
    elif any(map(Path.exists, DRIVER_FILES)) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        found.driver_problem = _why_unavailable()
    return found


def peak_bandwidth(device: torch.device | int) -> float:
    """Bytes a second: two transfers a clock, whose rate is in kHz, over a bus whose width is in bits."""
    properties = torch.cuda.get_device_properties(device)
    return 2 * properties.memory_clock_rate * 1000 * properties.memory_bus_width / 8


def _why_unavailable() -> str:
    """`is_available` only warns, but starting CUDA raises with the reason."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return first_line(error)
    return "torch finds no GPU"


def _describe(index: int) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    return Gpu(
        id=f"GPU-{properties.uuid}",
        name=properties.name,
        compute_capability=10 * properties.major + properties.minor,
        memory_bytes=properties.total_memory,
        multiprocessors=properties.multi_processor_count,
        shared_memory_bytes=properties.shared_memory_per_block_optin,
        bandwidth_bytes_per_s=peak_bandwidth(index),
        l2_cache_bytes=properties.L2_cache_size,
        threads_per_multiprocessor=properties.max_threads_per_multi_processor,
        clock_hz=1000 * properties.clock_rate,
    )
