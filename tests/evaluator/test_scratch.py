"""The uninitialised memory of a steady call."""

import ctypes

import pytest
import torch

from evaluator_service.replay import tensors
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.scratch import Scratch
from tests.evaluator.plans import INPUT, allocate, kernels, launch, operator, plan, view


def reserved(*steps, output=5):
    recorded = plan(*map(allocate, range(2, 6)), *steps, output=output)
    scratch, memory = (
        Scratch(recorded, kernels(), {recorded.steady.outputs[0].buffer}),
        Memory(recorded, torch.device("cpu")),
    )
    scratch.reserve(memory)
    return scratch, memory.reserved


def sharing(*steps):
    places = {index: storage.data_ptr() for index, storage in reserved(*steps)[1].items()}
    return [(a, b) for a in range(2, 6) for b in range(a + 1, 6) if places[a] == places[b]]


@pytest.mark.parametrize(
    ("rest", "shared"),
    [
        ([launch(3, 4), launch(4, 5)], [(2, 4)]),
        ([launch(3, 4), launch(2, 5)], []),
        ([launch(4, 3), launch(3, 5)], []),
        ([operator("copy_", 4, 3), launch(4, 5)], []),
    ],
    ids=["a kernel stores first", "still in use", "read first", "torch writes first"],
)
def test_a_buffer_takes_a_dead_ones_memory_only_if_a_kernel_stores_to_it_first(rest, shared):
    assert sharing(launch(INPUT, 2), launch(2, 3), *rest) == shared


def test_fresh_memory_reads_as_nan():
    assert all(tensors.tensor_on(storage, view(0)).isnan().all() for storage in reserved()[1].values())


@pytest.mark.parametrize(("offset", "noticed"), [(-1, True), (0, False), (15, False), (16, True)])
def test_a_write_next_to_a_buffer_is_noticed(offset, noticed):
    scratch, storages = reserved()
    ctypes.memset(storages[3].data_ptr() + offset, 0, 1)
    assert scratch.overrun() == noticed
