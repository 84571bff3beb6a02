"""The random state that sampling draws from: torch's for transformers, also Python's and NumPy's for vLLM."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from transformers import set_seed


def seed_sampling(trainer: Any) -> None:
    """Gives each rank a seed of its own, from the run's. Ranks that share a vLLM engine must sample alike."""
    colocated = trainer.use_vllm and trainer.args.vllm_mode == "colocate"
    sharing = trainer.args.vllm_tensor_parallel_size if colocated else 1
    set_seed(trainer.args.seed + trainer.accelerator.process_index // sharing)


@contextmanager
def fixed_randomness(trainer: Any) -> Iterator[None]:
    """Samples from the same state every time, and then puts back the state that training had reached."""
    device, python_state, numpy_state = trainer.args.device, random.getstate(), numpy.random.get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        seed_sampling(trainer)
        try:
            yield
        finally:
            random.setstate(python_state)
            numpy.random.set_state(numpy_state)
