"""The judge's own Triton kernels. Each reads its tensors once, and needs no copy of them."""

from typing import Any

import torch
import triton
import triton.language as tl

from evaluator_service.replay import interpreter

GPU_BLOCK = 4096
# The interpreter pays for each program, not for each element.
MAX_CPU_BLOCK = 1 << 18


def launch_over(kernel: Any, first: torch.Tensor, *args: Any) -> None:
    """One element of `first` for each lane. The kernel's last parameters are the count and the block size."""
    block = block_size(first)
    grid = (triton.cdiv(first.numel(), block),)
    if first.is_cuda:
        kernel[grid](first, *args, first.numel(), block, num_warps=8)
    else:
        interpreter.launch(kernel, grid, first, *args, first.numel(), block)


def block_size(tensor: torch.Tensor) -> int:
    return (
        GPU_BLOCK if tensor.is_cuda else min(MAX_CPU_BLOCK, triton.next_power_of_2(max(tensor.numel(), 16)))
    )


@triton.jit
def _load_block(pointer: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Whole blocks load without a mask, which lets them load wide whatever the count."""
    start = tl.program_id(0).to(tl.int64) * BLOCK
    lanes = tl.arange(0, BLOCK)
    if start + BLOCK <= count:
        values = tl.load(pointer + start + lanes)
    else:
        values = tl.load(pointer + start + lanes, mask=start + lanes < count, other=0)
    return values


@triton.jit
def _gaps(got: tl.tensor, want: tl.tensor, slack: tl.tensor) -> tl.tuple:
    """For each element: the error, the expected size, and the error beyond `slack` times that size."""
    if want.dtype.is_floating():
        if want.dtype.primitive_bitwidth < 32:
            got, want = got.to(tl.float32), want.to(tl.float32)
        same = (got == want) | ((got != got) & (want != want))
        gap = tl.abs(got - want)
        error = tl.where(same, 0.0, tl.where(gap == gap, gap, float("inf")))
        size = tl.where(tl.abs(want) < float("inf"), tl.abs(want), 0.0)
        excess = error - slack * size
    else:
        error = (got != want).to(tl.float32)
        size = tl.zeros_like(error)
        excess = error
    return error, size, excess


@triton.jit(do_not_specialize=["count"])
def compare_blocks(
    got: tl.tensor, want: tl.tensor, sums: tl.tensor, slack: tl.tensor, count: tl.int64, BLOCK: tl.constexpr
) -> None:
    """Four rows of results, a block a column. Squares are in float64, where they don't overflow or vanish."""
    expected = _load_block(want, count, BLOCK)
    error, size, excess = _gaps(_load_block(got, count, BLOCK), expected, slack)
    error, size = error.to(tl.float64), size.to(tl.float64)
    column, width = sums + tl.program_id(0), tl.num_programs(0)
    tl.store(column, tl.sum(error * error))
    tl.store(column + width, tl.sum(size * size))
    tl.store(column + 2 * width, tl.sum(((expected - expected) != 0).to(tl.int32)).to(tl.float64))
    tl.store(column + 3 * width, tl.max(excess).to(tl.float64))


@triton.jit(do_not_specialize=["count"])
def mark_wrong(
    got: tl.tensor,
    want: tl.tensor,
    marks: tl.tensor,
    slack: tl.tensor,
    allowed: tl.tensor,
    count: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """1 for a wrong element, and 2 if it is NaN or infinite besides."""
    actual = _load_block(got, count, BLOCK)
    _, _, excess = _gaps(actual, _load_block(want, count, BLOCK), slack)
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mark = tl.where(excess > allowed, tl.where((actual - actual) != 0, 2, 1), 0)
    tl.store(marks + offsets, mark.to(tl.uint8), mask=offsets < count)


@triton.jit(do_not_specialize=["key", "count"])
def add_fingerprint(
    words: tl.tensor, total: tl.tensor, key: tl.tensor, count: tl.int64, BLOCK: tl.constexpr
) -> None:
    """A hash of each word and its place. Without the key, no change to the words can aim at a given total."""
    places = (tl.program_id(0).to(tl.uint32) * BLOCK + tl.arange(0, BLOCK).to(tl.uint32)) * 0x2545F491
    mixed = (_load_block(words, count, BLOCK).to(tl.uint32) ^ places) * (key.to(tl.uint32) | 1)
    mixed = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D
    tl.atomic_add(total, tl.sum(mixed ^ (mixed >> 13)).to(tl.int64), sem="relaxed")


@triton.jit
def longest_pause(result: tl.tensor, duration_ns: tl.tensor) -> None:
    """Watches the clock. It jumps when the GPU gives another process a turn."""
    last = tl.extra.cuda.globaltimer()
    end = last + duration_ns
    longest = last - last
    while last < end:
        now = tl.extra.cuda.globaltimer()
        longest = tl.maximum(longest, now - last)
        last = now
    tl.store(result, longest)
