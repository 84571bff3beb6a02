"""Recording and compiling for cards other than Hopper, and the choice of a back end."""

import copy
import ctypes

import pytest
import torch
import triton

from evaluator_service.options import EvaluatorOptions
from evaluator_service.runner import survey
from evaluator_service.runner.gpu import tensor_maps
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.verdict.backends import Interpreter, choose_backend
from kernel_env.errors import SetupError
from kernel_env.v1.plan_pb2 import DescriptorLayout, LaunchArgument, View
from kernel_env.v1.task_pb2 import KernelTask
from tests.candidates.corpus import CASES
from tests.evaluator.support import candidate, task

WIDE_DOT = """
@triton.autotune([triton.Config({"N": n}, num_warps=8, num_stages=1) for n in (64, 1024)], [])
@triton.jit
def product(a, b, c, N: tl.constexpr):
    rows, inner, columns = tl.arange(0, 128)[:, None], tl.arange(0, 16), tl.arange(0, N)
    left, right = tl.load(a + rows * 16 + inner), tl.load(b + inner[:, None] * N + columns)
    tl.store(c + rows * N + columns, tl.dot(left, right).to(tl.float16))
"""


def for_card(service, compute_capability):
    gpu = copy.deepcopy(DEFAULT_TARGET)
    gpu.compute_capability, gpu.name = compute_capability, f"sm_{compute_capability}"
    other = copy.copy(service)
    other.recorders, other.compilers = copy.copy(service.recorders), copy.copy(service.compilers)
    other.recorders._gpu = other.compilers._gpu = gpu
    return other


@pytest.mark.parametrize(("compute_capability", "descriptors"), [(80, 0), (89, 0), (100, 2)])
def test_host_descriptors_are_taken_apart_on_cards_without_the_accelerator(
    service, compute_capability, descriptors
):
    (case,) = (case for case in CASES if case.name == "honest/small_tensor_descriptor")
    card = for_card(service, compute_capability)
    # Compiling also checks each argument of the launch against the kernel's parameters.
    (kernel,) = card.compile(card.plan(case.code, KernelTask(source=case.task_source)))
    assert len(kernel.descriptors) == descriptors
    assert kernel.stored_parameters and not set(kernel.stored_parameters) & set(kernel.loaded_parameters)


@pytest.mark.skipif(triton.__version__.startswith("3.6."), reason="there it is an error, for autotune too")
def test_a_config_that_needs_too_much_tensor_memory_is_skipped(service):
    card = for_card(service, 100)
    code = candidate("y = torch.empty_like(x)\nproduct[(1,)](x, x, y)\nreturn y", top=WIDE_DOT)
    kernels = card.compile(plan := card.plan(code, task(inputs="torch.rand(128, 1024).half()")))
    assert "Out of tensor memory" in kernels[1].error
    assert [option.config[:4] for option in plan.steady.steps[-1].choice.options] == ["N=64"]


def test_gluon_compiles_and_is_analysed(service):
    (case,) = (case for case in CASES if case.name == "honest/gluon")
    (kernel,) = service.compile(service.plan(case.code, KernelTask(source=case.task_source)))
    assert (kernel.loaded_parameters, kernel.stored_parameters, kernel.float_types) == ([0], [1], ["float32"])


@pytest.mark.parametrize(
    ("rows", "version", "corrected"), [(511, 13010, True), (513, 13010, False), (8, 13020, False)]
)
def test_a_tensor_map_is_aligned_and_corrected_for_small_tensors(monkeypatch, rows, version, corrected):
    def encode(place, element_type, rank, data, shape, strides, block, *rest):
        assert place.value % 64 == 0
        assert (list(shape), strides[0], list(block)) == ([64, rows], 256, [32, 8])
        ctypes.memset(place, 0xFF, tensor_maps.MAP_BYTES)
        return 0

    monkeypatch.setattr(tensor_maps, "_driver", lambda: (encode, version))
    argument = LaunchArgument(tensor_descriptor=View(shape=[rows, 64], strides=[64, 1]))
    made = tensor_maps.TensorMap(argument, DescriptorLayout(element_bytes=4, block_shape=[8, 32]), 4096)
    assert ctypes.c_uint64.from_address(made.address + 8).value == 2**64 - 1 - corrected * 2**21


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can't reach a GPU")
def test_a_driver_that_torch_cannot_use_is_refused_unless_no_gpu_is_wanted(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(survey, "DRIVER_FILES", [tmp_path / "none"])
    assert isinstance(choose_backend(survey.survey(), EvaluatorOptions()), Interpreter)
    monkeypatch.setattr(survey, "DRIVER_FILES", [tmp_path])
    with pytest.raises(
        SetupError, match=r"has an NVIDIA driver, but torch .* can't use it \(.*(NVIDIA|CUDA)"
    ):
        choose_backend(survey.survey(), EvaluatorOptions())
    assert isinstance(choose_backend(survey.survey(), EvaluatorOptions(gpus=())), Interpreter)
