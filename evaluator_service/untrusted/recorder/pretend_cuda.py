"""Makes meta tensors and `torch.cuda` answer as they would on a GPU."""

import contextlib
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from evaluator_service.plan.dtypes import ELEMENT_BYTES
from evaluator_service.rejection import Rejected
from evaluator_service.untrusted.recorder.tape import META, Tape, unrecorded
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False, "is_meta": False, "_version": 0}
_FROM_VALUES = {"tensor", "as_tensor", "asarray", "new_tensor"}
_ADDRESS_SPACING = 1 << 41
_NO_ADDRESSES = "data_ptr() gives no real address here. Pass tensors to the kernel, not a table of pointers."


class PretendCuda(TorchFunctionMode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape
        self._addresses: set[int] = set()

    def __torch_function__(self, fn: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(fn, "__name__", "")
        if kwargs.get("device") is not None:
            kwargs["device"] = META
        kwargs.pop("pin_memory", None)
        kwargs.pop("generator", None)
        if name in _FROM_VALUES:
            return self._from_values(name, fn, args, kwargs)
        if not (args and isinstance(args[0], torch.Tensor) and args[0].is_meta):
            return fn(*args, **kwargs)
        tensor = args[0]
        match name:
            case "__get__" if getattr(fn.__self__, "__name__", "") in _PROPERTIES:
                return _PROPERTIES[fn.__self__.__name__]
            case "cuda" | "pin_memory":
                return tensor
            case "get_device":
                return 0
            case "record_stream":
                return None
            case "data_ptr":
                view = self._tape.view_of(tensor)
                address = (view.buffer + 1) * _ADDRESS_SPACING + view.offset * ELEMENT_BYTES[view.dtype]
                self._addresses.add(address)
                return address
            case "cpu":
                self._tape.on_host(tensor)
                return tensor
            case "tolist" | "numpy" | "__array__":
                contents = self._tape.on_host(tensor)
                with unrecorded():
                    return fn(contents, *args[1:], **kwargs)
            case "to":
                args = [META if type(arg) in (str, int, torch.device) else arg for arg in args]
            case "type" if len(args) > 1:
                kind = getattr(torch, args[1].rpartition(".")[2]) if isinstance(args[1], str) else args[1]
                return tensor.to(getattr(kind, "dtype", kind))
            case "type" if not kwargs:
                return fn(tensor).replace("meta", "cuda")
            case "__getitem__" | "__setitem__":
                args = [tensor, self._index(args[1]), *args[2:]]
        return fn(*args, **kwargs)

    def _from_values(self, name: str, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Tensor:
        """Builds on the CPU, since a meta tensor would forget the values."""
        if name == "new_tensor":
            fn, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, **kwargs}
        if args and isinstance(args[0], torch.Tensor):
            return args[0].to(kwargs.get("dtype") or args[0].dtype, copy=fn is torch.tensor)
        if args and any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(args[0])):
            items = [self._from_values("tensor", torch.tensor, [item], kwargs) for item in args[0]]
            return torch.stack([item.squeeze() if item.numel() == 1 else item for item in items])
        with unrecorded():
            values = fn(*args, **{**kwargs, "device": "cpu"})
            if values.dtype in (torch.int64, torch.uint64) and self._addresses & set(
                values.flatten().tolist()
            ):
                raise Rejected(STAGE_FORMAT, _NO_ADDRESSES)
        return self._tape.constant(values)

    def _index(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        if isinstance(index, list) and all(isinstance(item, int) for item in index):
            return self._from_values("tensor", torch.tensor, [index], {})
        return index


class _Inert(contextlib.nullcontext[Any]):
    """A stream, event or device guard. The plan runs in order on one stream, so these do nothing."""

    cuda_stream = 0
    device = CUDA

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _returning({"elapsed_time": 1.0, "query": True, "record_event": self}.get(name))


class _CpuGenerator(torch.Generator):
    def __new__(cls, device: object = None) -> "_CpuGenerator":
        return super().__new__(cls)


def _returning(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _refusing(what: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise Rejected(STAGE_FORMAT, f"{what} is not allowed: write and launch the Triton kernels yourself.")

    return refuse


def _plain_operator(name: str, function: Any = None, /, **_: Any) -> Any:
    """In place of `torch.library`'s decorators, so that the launches inside are recorded."""

    def decorate(function: Any) -> Any:
        for registrar in ("register_fake", "register_autograd", "register_kernel", "register_vmap"):
            setattr(function, registrar, _returning(_unchanged))
        namespace, _, short_name = name.partition("::")
        setattr(getattr(torch.ops, namespace), short_name, function)
        return function

    return decorate if function is None else decorate(function)


def _unchanged(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function


def _truncated_normal(tensor: torch.Tensor, mean: float, std: float, a: float, b: float, **_: Any) -> Any:
    return tensor.normal_(mean, std).clamp_(a, b)


def patch_torch(gpu: Gpu) -> None:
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
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        L2_cache_size=50 << 20,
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
    } | dict.fromkeys(("synchronize", "empty_cache", "set_device", "set_stream", "manual_seed_all", "init"))
    for name, answer in answers.items():
        setattr(torch.cuda, name, _returning(answer))
    for name in ("Stream", "Event", "stream", "device", "device_of", "current_stream", "default_stream"):
        setattr(torch.cuda, name, _Inert)
    replacements = (
        (torch.cuda, "CUDAGraph", _refusing("A CUDA graph")),
        (torch, "compile", _refusing("torch.compile")),
        # TorchScript would hide the module's lines, and runs the same operators.
        (torch.jit, "script", _unchanged),
        (torch.library, "custom_op", _plain_operator),
        (torch.library, "triton_op", _plain_operator),
        (torch.library, "wrap_triton", _unchanged),
        (torch, "set_default_device", _returning(None)),
        # Generators are dropped, so one on the CPU does as well.
        (torch, "Generator", _CpuGenerator),
        # These two ask the driver, or read values back.
        (torch.nn.RNNBase, "flatten_parameters", _returning(None)),
        (torch.nn.init, "_no_grad_trunc_normal_", _truncated_normal),
    )
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
