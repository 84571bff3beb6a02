"""How much of a GPU a launch keeps busy, by the rules of CUDA's occupancy calculator."""

from evaluator_service.verdict.architectures import ARCHITECTURES
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import Gpu

WARP_THREADS = 32
# A multiprocessor's registers lie in four equal files, and each warp takes whole units from one of them.
REGISTER_FILES = 4
REGISTERS_PER_FILE = 16384
REGISTER_UNIT = 256
# The driver adds this much shared memory to each block, and rounds the sum up to whole units.
RESERVED_SHARED_BYTES = 1024
SHARED_UNIT_BYTES = 128


def occupancy_of(kernel: pb.StepProfile, gpu: Gpu) -> pb.Occupancy | None:
    """None for a step that is no launch, and for a GPU whose limits are unknown."""
    architecture = ARCHITECTURES.get(gpu.compute_capability)
    max_warps = gpu.threads_per_multiprocessor // WARP_THREADS
    if architecture is None or not (kernel.warps and max_warps and gpu.multiprocessors):
        return None
    warp_registers = _rounded_up(max(kernel.registers, 1) * WARP_THREADS, REGISTER_UNIT)
    block_bytes = _rounded_up(kernel.shared_bytes + RESERVED_SHARED_BYTES, SHARED_UNIT_BYTES)
    # The blocks on one multiprocessor that each limit allows. Of equal limits the first is named, since
    # a kernel that fills every warp has nothing to gain from the others.
    blocks = {
        pb.LIMIT_THREADS: max_warps // kernel.warps,
        pb.LIMIT_BLOCKS: architecture.max_blocks,
        pb.LIMIT_REGISTERS: REGISTERS_PER_FILE // warp_registers * REGISTER_FILES // kernel.warps,
        pb.LIMIT_SHARED_MEMORY: (gpu.shared_memory_bytes + RESERVED_SHARED_BYTES) // block_bytes,
        pb.LIMIT_GRID: kernel.blocks / gpu.multiprocessors,
    }
    limit = min(blocks, key=blocks.__getitem__)
    return pb.Occupancy(share=blocks[limit] * kernel.warps / max_warps, limit=limit)


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit
