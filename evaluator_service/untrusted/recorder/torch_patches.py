"""Replaces the parts of torch that would ask the driver, or hide work from the tape."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import checkpoint

from evaluator_service.rejection import Rejected
from evaluator_service.untrusted.recorder import custom_operators
from evaluator_service.untrusted.recorder.host_tensors import HostTensors
from evaluator_service.untrusted.recorder.pretend_cuda import CUDA
from evaluator_service.untrusted.recorder.questions import UnknownTime
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT


class _Inert(contextlib.nullcontext[Any]):
    """A stream, event or device guard. The plan runs in order on one stream, so these do nothing."""

    cuda_stream = 0
    device = CUDA

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _returning({"elapsed_time": UnknownTime(), "query": True, "record_event": self}.get(name))


class _CpuGenerator(torch.Generator):
    def __new__(cls, device: object = None) -> "_CpuGenerator":
        return super().__new__(cls)


def _returning(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _refusing(what: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise Rejected(STAGE_FORMAT, f"{what} is not allowed.")

    return refuse


def _empty_strided(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=CUDA)


def _unchanged(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function


def _truncated_normal(tensor: torch.Tensor, mean: float, std: float, a: float, b: float, **_: Any) -> Any:
    return tensor.normal_(mean, std).clamp_(a, b)


def patch_torch(gpu: Gpu, host_tensors: HostTensors) -> None:
    capability = divmod(gpu.compute_capability, 10)
    properties = types.SimpleNamespace(
        name=gpu.name,
        major=capability[0],
        minor=capability[1],
        total_memory=gpu.memory_bytes,
        multi_processor_count=gpu.multiprocessors,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=gpu.shared_memory_bytes,
        shared_memory_per_multiprocessor=gpu.shared_memory_bytes + 1024,
        max_threads_per_multi_processor=gpu.threads_per_multiprocessor,
        regs_per_multiprocessor=65536,
        L2_cache_size=gpu.l2_cache_bytes,
        warp_size=32,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": gpu.name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "mem_get_info": (gpu.memory_bytes, gpu.memory_bytes),
        "memory_allocated": 0,
        "max_memory_allocated": 0,
        "memory_reserved": 0,
        "reset_peak_memory_stats": None,
        "initial_seed": 0,
    } | dict.fromkeys(("synchronize", "empty_cache", "set_device", "set_stream", "manual_seed_all", "init"))
    for name, answer in answers.items():
        setattr(torch.cuda, name, _returning(answer))
    for name in ("Stream", "Event", "stream", "device", "device_of", "current_stream", "default_stream"):
        setattr(torch.cuda, name, _Inert)
    vars(torch.library).update(custom_operators.STAND_INS)
    replacements = (
        (torch.cuda, "CUDAGraph", _refusing("A CUDA graph")),
        (torch, "compile", _refusing("torch.compile")),
        # TorchScript would hide the module's lines, and runs the same operators.
        (torch.jit, "script", _unchanged),
        (torch.library, "wrap_triton", _unchanged),
        (torch, "set_default_device", host_tensors.set_default_device),
        (torch.accelerator, "synchronize", _returning(None)),
        (torch.accelerator, "current_device_index", _returning(0)),
        (torch.accelerator, "device_index", _Inert),
        # Models that were taught on torch.compile's output use its helpers.
        (torch.cuda, "_DeviceGuard", _Inert),
        (torch._C, "_cuda_getCurrentRawStream", _returning(0)),
        (torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided),
        # Generators are dropped, so one on the CPU does as well.
        (torch, "Generator", _CpuGenerator),
        # Its check sees one tensor as on the GPU, and at another time as what it is.
        (checkpoint, "checkpoint", functools.partial(checkpoint.checkpoint, determinism_check="none")),
        # These two ask the driver, or read values back.
        (torch.nn.RNNBase, "flatten_parameters", _returning(None)),
        (torch.nn.init, "_no_grad_trunc_normal_", _truncated_normal),
    )
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
