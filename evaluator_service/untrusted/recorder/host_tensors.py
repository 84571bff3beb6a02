"""Follows the tensors that a call makes on the CPU, where no kernel can read them, and their uploads."""

from collections.abc import Sequence
from typing import Any

import torch

from evaluator_service.replay import tensors

_MOVES = {"cuda", "pin_memory", "type"}


def _is_cpu(device: Any) -> bool:
    return str(device).startswith("cpu")


class HostTensors:
    """In doubt a tensor is on the GPU, as is all that was made before the first call."""

    def __init__(self) -> None:
        self.following = False
        self.uploaded_bytes = 0
        self._default_device: Any = "cpu"
        self._storages: set[int] = set()

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return bool(self._storages) and _storage_of(tensor) in self._storages

    def set_default_device(self, device: Any) -> None:
        self._default_device = "cpu" if device is None else device

    def note(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: object) -> None:
        if not (self.following and isinstance(result, torch.Tensor)):
            return
        if self._lands_on_cpu(name, args, kwargs):
            self._storages.add(_storage_of(result))
            return
        self.uploaded_bytes += sum(
            _bytes_of(a) for a in args[:3] if isinstance(a, torch.Tensor) and a in self
        )
        if self._storages:
            self._storages.discard(_storage_of(result))

    def _lands_on_cpu(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        if name in _MOVES or kwargs.get("pin_memory"):
            return False
        if args and isinstance(args[0], torch.Tensor) and args[0] not in self:
            return False
        device = kwargs.get("device")
        if name == "to":
            device = next((arg for arg in args if type(arg) in (str, int, torch.device)), device)
        if device is not None:
            return _is_cpu(device)
        operands = tensors.among((args, kwargs))
        return all(map(self.__contains__, operands)) if operands else _is_cpu(self._default_device)


def _bytes_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return tensor.nbytes


def _storage_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else 0
