"""What one multiprocessor of each NVIDIA architecture can do, where the driver does not say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """Rates are NVIDIA's dense peaks, divided by the clock and the number of multiprocessors.

    Each is that of the architecture's fastest card, so that a floor holds for all of them.
    """

    # FLOPs a clock on 16-bit factors, and on 64-bit ones.
    half_flops: int
    double_flops: int
    # The most blocks that it runs at once, as in CUDA's cuda_occupancy.h.
    max_blocks: int


# By compute capability.
ARCHITECTURES = {
    80: Architecture(half_flops=2048, double_flops=128, max_blocks=32),  # A100
    86: Architecture(half_flops=1024, double_flops=4, max_blocks=16),  # A10, A40, RTX 30
    89: Architecture(half_flops=1024, double_flops=4, max_blocks=24),  # L4, L40S, RTX 40
    90: Architecture(half_flops=4096, double_flops=256, max_blocks=32),  # H100, H200
    100: Architecture(half_flops=8192, double_flops=128, max_blocks=32),  # B200
    103: Architecture(half_flops=8192, double_flops=4, max_blocks=32),  # B300
    120: Architecture(half_flops=1024, double_flops=4, max_blocks=24),  # RTX 50, RTX PRO 6000
    121: Architecture(half_flops=1024, double_flops=4, max_blocks=24),  # GB10
}
