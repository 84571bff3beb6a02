"""Exchanges between the processes of one training run."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Any

import torch.distributed as distributed

# One rank may wait here through another's longest generation and all its verdicts.
_TIMEOUT = timedelta(hours=4)


def from_all_ranks[T](items: Sequence[T]) -> list[T]:
    """Every rank's items, in the order of the ranks. Every rank must call it, and waits for the others."""
    if not distributed.is_initialized():
        return list(items)
    gathered: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, list(items), group=_cpu_group())
    return [item for part in gathered for item in part]


@cache
def _cpu_group() -> Any:
    # NCCL waits by spinning on the GPU, which would disturb an evaluator that times kernels there.
    return distributed.new_group(backend="gloo", timeout=_TIMEOUT)
