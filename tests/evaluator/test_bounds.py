"""Which launches get a bounds check, and where their buffers lie. The faults are in tests/candidates."""

import pytest
import torch

from evaluator_service.runner.gpu import bounds
from evaluator_service.runner.gpu.tuning import GpuLauncher
from kernel_env.v1.plan_pb2 import Buffer, CompiledKernel, Plan, View
from tests.evaluator import plans

KERNELS = [CompiledKernel(has_fixed_accesses=True), CompiledKernel()]


def to_check(*steps, chosen=None):
    plan = plans.plan(*steps)
    plan.buffers[7].size_bytes = 32
    launcher = GpuLauncher(None, None)
    launcher.chosen = chosen or {}
    return bounds.launches_to_check(plan, steps, KERNELS, launcher.option_of)


def test_a_loop_is_checked_at_its_first_and_last_launch():
    loop = [plans.launch(1, buffer) for buffer in range(2, 7)]
    assert to_check(plans.allocate(2), *loop, plans.operator("neg", 2)) == [loop[0], loop[-1]]


def test_another_grid_or_size_is_checked_even_within_a_loop():
    usual, wider, larger = plans.launch(1, 2), plans.launch(1, 2, grid=(2, 1, 1)), plans.launch(1, 7)
    assert to_check(usual, wider, larger, usual) == [usual, usual, wider, larger]


def test_an_autotuner_is_checked_in_its_chosen_config():
    first, second = plans.launch(1, 2), plans.launch(1, 3)
    assert to_check(plans.choice([first], [second], group=4), chosen={4: 1}) == [second]


def test_a_kernel_that_data_steers_never_runs_on_other_data():
    steered = plans.launch(1, 2)
    steered.launch.kernel = 1
    assert to_check(steered) == []


@pytest.mark.parametrize(("size_bytes", "from_the_end"), [(0, 0), (12, 512), (512, 512), (516, 1024)])
def test_a_buffer_touches_the_fence_as_closely_as_an_allocation_can(size_bytes, from_the_end):
    fenced = range(1 << 20, 2 << 20)
    place = Plan(buffers=[Buffer(size_bytes=size_bytes)]), torch.device("cpu"), fenced
    view = View(dtype="float32", offset=2)
    assert bounds.AtTheStart(*place).address(view) == fenced.start + 8
    assert bounds.AtTheEnd(*place).address(view) == fenced.stop - from_the_end + 8
