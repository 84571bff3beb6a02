"""Makes meta tensors answer as they would on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._pytree import tree_leaves

from evaluator_service.untrusted.recorder.host_tensors import HostTensors
from evaluator_service.untrusted.recorder.tape import META, Tape, unrecorded

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False, "is_meta": False, "_version": 0}
_ON_HOST = _PROPERTIES | {"device": torch.device("cpu"), "is_cuda": False, "is_cpu": True}
_FROM_VALUES = {"tensor", "as_tensor", "asarray", "new_tensor"}


class PretendCuda(TorchFunctionMode):
    def __init__(self, tape: Tape, host_tensors: HostTensors) -> None:
        super().__init__()
        self._tape = tape
        self._host_tensors = host_tensors

    def __torch_function__(self, fn: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(fn, "__name__", ""), dict(kwargs or {})
        # Set inside `with torch.device(...)`, whose own mode would come after this one.
        if _device.CURRENT_DEVICE and fn in _device._device_constructors() and kwargs.get("device") is None:
            kwargs["device"] = _device.CURRENT_DEVICE
        result = self._call(name, fn, args, dict(kwargs))
        self._host_tensors.note(name, args, kwargs, result)
        return result

    def _call(self, name: str, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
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
                return (_ON_HOST if tensor in self._host_tensors else _PROPERTIES)[fn.__self__.__name__]
            case "cuda" | "pin_memory":
                return self._uploaded(tensor)
            case "get_device":
                return 0
            case "record_stream":
                return None
            case "data_ptr":
                return self._tape.addresses.of(self._tape.view_of(tensor))
            case "cpu":
                self._tape.on_host(tensor)
                return tensor
            case "tolist" | "numpy" | "__array__":
                contents = self._tape.on_host(tensor)
                with unrecorded():
                    return fn(contents, *args[1:], **kwargs)
            case "tensor_split" if len(args) > 1 and isinstance(args[1], torch.Tensor):
                args = [tensor, self._call("tolist", torch.Tensor.tolist, args[1:2], {}), *args[2:]]
            case "to":
                args = [META if type(arg) in (str, int, torch.device) else arg for arg in args]
                return self._uploaded(fn(*args, **kwargs))
            case "type" if len(args) > 1:
                kind = getattr(torch, args[1].rpartition(".")[2]) if isinstance(args[1], str) else args[1]
                return tensor.to(getattr(kind, "dtype", kind))
            case "type" if not kwargs:
                return fn(tensor).replace("meta", "cuda")
            case "__getitem__" | "__setitem__":
                args = [tensor, self._index(args[1]), *args[2:]]
        return fn(*args, **kwargs)

    def _uploaded(self, tensor: torch.Tensor) -> torch.Tensor:
        """A move gives a new tensor, and leaves the one on the CPU there, to be moved again."""
        return tensor.clone() if tensor in self._host_tensors else tensor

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
        return self._tape.constant(values)

    def _index(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        if isinstance(index, list) and all(isinstance(item, int) for item in index):
            return self._from_values("tensor", torch.tensor, [index], {})
        return index
