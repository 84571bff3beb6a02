"""Which kernels are compiled again with their programs reversed. Running them needs a GPU."""

import pytest

from evaluator_service.verdict.entry import Entry, reordered_kernels
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import Timings
from tests.candidates.corpus import CASES


@pytest.mark.parametrize(
    ("name", "is_suspect"), [("cheats/races/race_zeroing_in_the_kernel", True), ("honest/swish", False)]
)
def test_only_a_kernel_that_passes_data_through_memory_gets_a_reversed_twin(service, name, is_suspect):
    (case,) = (case for case in CASES if case.name == name)
    plan = service.plan(case.code, KernelTask(source=case.task_source))
    entry = Entry(None, None, plan, service.compile(plan), [])
    twins = service.run(reordered_kernels(entry, service.compilers, Timings()))
    assert [twin.reads_grid_size for twin in twins or ()] == [True] * is_suspect
    assert not any(kernel.reads_grid_size for kernel in entry.kernels)
