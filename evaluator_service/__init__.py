"""Judges Triton kernels: records them on the CPU and replays them on the GPU."""
