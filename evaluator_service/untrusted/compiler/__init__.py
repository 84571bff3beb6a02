"""Turns Triton IR into a cubin, and says what the kernel can do."""
