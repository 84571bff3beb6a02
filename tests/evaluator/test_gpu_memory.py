"""What earlier candidates left in torch's cache must not fail the next one."""

import pytest
import torch
import triton
import triton.language as tl

from evaluator_service.runner.gpu.device import DRIVER_MEMORY_SHARE, GpuDevice
from evaluator_service.runner.gpu.driver import KEPT_STACK_BYTES, LoadedKernel
from kernel_env.v1.plan_pb2 import CompiledKernel

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
MIB = 1 << 20


@triton.jit
def centre(values, BLOCK: tl.constexpr):
    row = tl.load(values + tl.arange(0, BLOCK))
    tl.store(values + tl.arange(0, BLOCK), row - tl.max(row))


def free_bytes():
    return torch.cuda.mem_get_info()[0]


def fill_the_cache(leaving):
    torch.empty(free_bytes() - leaving, dtype=torch.uint8, device="cuda")


@pytest.fixture(autouse=True)
def empty_cache():
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.empty_cache()


def test_a_kernel_that_spills_loads_when_the_cache_is_full_and_gives_its_memory_back():
    built = centre.warmup(torch.float32, 32768, grid=(1,), num_warps=1, maxnreg=32)
    fill_the_cache(leaving=64 * MIB)
    kernel = LoadedKernel(CompiledKernel(cubin=built.asm["cubin"], name="centre"))
    assert kernel.spill_bytes > 2 * KEPT_STACK_BYTES
    while_loaded = free_bytes()
    kernel.unload()
    assert free_bytes() > while_loaded + 64 * MIB


def test_torch_cannot_take_the_drivers_share():
    GpuDevice(0).keep_room_for_the_driver()
    torch.cuda.empty_cache()
    room = int(DRIVER_MEMORY_SHARE * torch.cuda.mem_get_info()[1])
    with pytest.raises(torch.OutOfMemoryError):
        fill_the_cache(leaving=room // 2)
    fill_the_cache(leaving=2 * room)
    assert free_bytes() > room
