"""The GPU that kernels are compiled for where there is none."""

from kernel_env.v1.evaluator_pb2 import Gpu

DEFAULT_TARGET = Gpu(
    id="interpreter",
    name="NVIDIA H100",
    compute_capability=90,
    memory_bytes=80 << 30,
    multiprocessors=132,
    shared_memory_bytes=232448,
    bandwidth_bytes_per_s=3.35e12,
    l2_cache_bytes=50 << 20,
    threads_per_multiprocessor=2048,
    clock_hz=1.98e9,
)
