"""The speed of light: the least time in which a GPU could do a task's work."""

from evaluator_service.verdict.architectures import ARCHITECTURES
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.task_pb2 import Floor, Work
from kernel_env.v1.verdict_pb2 import BOUND_COMPUTE, BOUND_MEMORY


def floor_of(work: Work, gpu: Gpu) -> Floor | None:
    """None if the GPU's bandwidth is unknown, or the task moves nothing."""
    if not (gpu.bandwidth_bytes_per_s and work.bytes):
        return None
    memory_ms = 1000 * work.bytes / gpu.bandwidth_bytes_per_s
    peak = peak_flops_per_s(gpu, work.factor_bytes)
    if work.flops and not peak:
        # Still a floor, but arithmetic may well set a higher one.
        return Floor(floor_ms=memory_ms, memory_ms=memory_ms)
    compute_ms = 1000 * work.flops / peak if work.flops else 0.0
    return Floor(
        floor_ms=max(memory_ms, compute_ms),
        bound=BOUND_COMPUTE if compute_ms > memory_ms else BOUND_MEMORY,
        memory_ms=memory_ms,
        compute_ms=compute_ms,
    )


def peak_flops_per_s(gpu: Gpu, factor_bytes: int) -> float:
    """For dense matmuls at the GPU's highest clock. 0 if it is unknown."""
    architecture = ARCHITECTURES.get(gpu.compute_capability)
    if architecture is None or not factor_bytes:
        return 0.0
    # Tensor cores take the same number of bits a clock, from 8-bit factors to TF32.
    per_clock = architecture.double_flops if factor_bytes >= 8 else 2 * architecture.half_flops / factor_bytes
    return per_clock * gpu.multiprocessors * gpu.clock_hz
